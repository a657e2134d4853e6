from collections.abc import Iterator

from leaklint_rules.cycles import ownership

from leaklint.facts.nodes import (
    Module,
)
from leaklint.rule import (
    COLLECT_BETWEEN_MODELS,
    Evidence,
    Leak,
    Severity,
    Watch,
    rule,
)


@rule("LK202", "reference-cycle", Severity.WARNING)
def reference_cycle(module: Module) -> Iterator[Leak]:
    """An object with tensors is referred to by something that it owns.

    ## Why it leaks

    A child that points at its parent, a callback handed to a scheduler or a hook on one's own
    layer, and a patched `forward` that closes over the old one all make a cycle. Dropping the
    object then frees nothing until the cycle collector runs, which a full GPU never triggers.

    A tensor that is given a view of itself as an attribute is not freed even then.

    ## Example

    ```python
    def add_noise(layer, sigma):
        plain = layer.forward
        layer.forward = lambda x: plain(x) + sigma * torch.randn(1)
    ```

    ## Use instead

    ```python
    def add_noise(layer, sigma):
        layer.register_forward_hook(lambda module, inputs, output: output + sigma * torch.randn(1))
    ```

    ## Known limits

    A cycle that the project undoes somewhere is left alone, and so is an object that a script
    builds only once.
    """
    for found, *others in ownership.heavy_cycles(module):
        when = (
            "are never freed" if found.is_view else "are not freed until the cycle collector runs"
        )
        yield Leak(
            found.node,
            f"{found.name} is referred to by {found.keeper}, which it owns, so its tensors {when}",
            "pass what is needed when it is needed, hold it through `weakref`, or undo the link when done",
            [
                Evidence(found.stored, "the reference is kept here"),
                *(Evidence(other.node, f"{other.keeper} refers to it too") for other in others),
            ],
            [Watch("cycle", each.read) for each in (found, *others)],
            exposure=None if found.is_view else COLLECT_BETWEEN_MODELS,
            severity=Severity.ERROR if found.is_view else None,
        )
