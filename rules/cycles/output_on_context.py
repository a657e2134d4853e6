from collections.abc import Iterator
from functools import partial

from leaklint_rules.cycles import functions
from leaklint_rules.cycles.contexts import saved_for_backward

from leaklint.facts.nodes import (
    Module,
)
from leaklint.facts.syntax import describe
from leaklint.rule import (
    Exposure,
    Leak,
    Severity,
    Watch,
    rule,
)


@rule("LK203", "output-on-context", Severity.WARNING)
def output_on_context(module: Module) -> Iterator[Leak]:
    """An `autograd.Function` keeps its own output as a plain attribute of `ctx`.

    ## Why it leaks

    The output refers to `ctx` through its `grad_fn`, so the two keep each other alive until the
    cycle collector runs. If what is kept is a view of the output, the collector cannot free it at
    all.

    ## Example

    ```python
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            result = x.exp()
            ctx.result = result
            return result
    ```

    ## Use instead

    ```python
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            result = x.exp()
            ctx.save_for_backward(result)
            return result
    ```

    ## Fix

    Unsafe. The output is kept with `save_for_backward`. If that is already in use, or the output may
    be changed in place, a detached output is kept instead.

    ## Known limits

    Inputs and intermediate values on `ctx` are flat, and are left alone, as is an attribute that
    `backward` deletes. `save_for_backward` raises if the output is later changed in place.
    """
    for store in functions.outputs_on_context(module):
        name = f"{describe(store.holder)}.{store.attribute}"
        yield Leak(
            store.node,
            f"`{name}` holds the function's own output, which refers back to "
            f"`{describe(store.holder)}`, so neither is freed with the step",
            f"pass it to `{describe(store.holder)}.save_for_backward`, and read it from `saved_tensors`",
            watches=[Watch("cycle", store.holder, store.attribute)],
            exposure=Exposure("call", "call `gc.collect()` every few steps", needs_grad=True),
            repair=partial(saved_for_backward, store),
        )
