from collections.abc import Iterator
from functools import partial

from leaklint_rules.cycles import hook_cycles
from leaklint_rules.holders.hook_repairs import closed_over_its_value

from leaklint.facts.nodes import (
    Module,
)
from leaklint.facts.syntax import describe, root_of
from leaklint.rule import (
    Evidence,
    Exposure,
    Leak,
    Severity,
    Watch,
    rule,
)


@rule("LK204", "hook-holds-its-tensor", Severity.ERROR)
def hook_holds_its_tensor(module: Module) -> Iterator[Leak]:
    """A gradient hook refers to the tensor that it is registered on.

    ## Why it leaks

    The tensor's graph holds the hook, and the hook holds the tensor: directly, or through an object
    that keeps the activation. Part of that cycle is inside torch's C++ code, so `gc.collect()` does
    not free it.

    ## Example

    ```python
    def gate(layer: nn.Module, x):
        hidden = layer(x)
        hidden.register_hook(lambda grad: grad * (hidden > 0))
        return hidden
    ```

    ## Use instead

    ```python
    def gate(layer: nn.Module, x):
        hidden = layer(x)
        mask = hidden > 0
        hidden.register_hook(lambda grad: grad * mask)
        return hidden
    ```

    ## Fix

    Unsafe. A hook that only computes with the tensor is given a detached one.

    ## Known limits

    Hooks on parameters, and hooks that are removed, are left alone. The form through an object is
    reported only for classes that may be built often.
    """
    for found in hook_cycles.closing_over_their_tensor(module):
        name = describe(found.owner)
        yield Leak(
            found.call,
            f"this hook closes over `{name}`, the tensor that it is registered on, so neither is ever freed",
            f"let the hook use a value computed beforehand, or `{name}.detach()` taken beforehand",
            watches=[Watch("cycle", found.owner)],
            exposure=Exposure(
                "call",
                "make this call under `torch.no_grad()` where no gradient is needed",
                needs_grad=True,
            ),
            repair=partial(closed_over_its_value, found),
        )
    for found, store in hook_cycles.through_their_object(module):
        yield Leak(
            store.node,
            f"`{describe(store.holder)}` keeps an activation whose graph holds a hook of the "
            "same object, so the object and the graph are never freed",
            "store the activation detached, or let go of it when the object is done with",
            [
                Evidence(found.call, "the hook is registered here"),
                *(
                    Evidence(s, "the hook uses the object here")
                    for s in hook_cycles.uses_of_self(found)[-2:]
                ),
            ],
            [Watch("cycle", root_of(store.holder))],
        )
