from collections.abc import Iterator
from functools import partial

from leaklint_rules.autograd.detaching import detached
from leaklint_rules.cycles import hook_cycles

from leaklint.facts.nodes import (
    Module,
)
from leaklint.facts.syntax import describe
from leaklint.rule import (
    Evidence,
    Leak,
    Severity,
    Watch,
    rule,
)

_CAVEAT = "the unpack hook is given another tensor object, without the attributes set on this one"


@rule("LK205", "pack-hook-returns-input", Severity.ERROR)
def pack_hook_returns_input(module: Module) -> Iterator[Leak]:
    """A saved-tensor hook returns the tensor that it was given.

    ## Why it leaks

    When an operation saves its own output, the packed value now holds the tensor that holds the
    graph. Only a `backward()` through that node ends the cycle; `gc.collect()` does not.

    ## Example

    ```python
    def pack(tensor):
        print(tensor.shape)
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed)
    ```

    ## Use instead

    ```python
    def pack(tensor):
        print(tensor.shape)
        return tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed)
    ```

    ## Fix

    Unsafe. The hook returns the tensor detached.

    ## Known limits

    `.cpu()` and `.to()` are taken for copies, though they return the same tensor when it is already
    there.
    """
    for call, returned in hook_cycles.packing_their_input(module):
        yield Leak(
            returned.statement if not returned.scope.name.startswith("<") else returned,
            f"the pack hook returns `{describe(returned)}` itself, so a saved output and its "
            "graph keep each other alive",
            f"return `{describe(returned)}.detach()`",
            [Evidence(call, "it is installed here")],
            [Watch("cycle", returned)],
            repair=partial(detached, [(returned, None)], _CAVEAT),
        )
