from collections.abc import Iterator

from leaklint.analysis import growth
from leaklint.facts.nodes import (
    Module,
    Subscript,
)
from leaklint.facts.syntax import describe
from leaklint.rule import (
    Evidence,
    Leak,
    Severity,
    Watch,
    repeated_by,
    rule,
)


@rule("LK108", "view-pins-storage", Severity.WARNING)
def view_pins_storage(module: Module) -> Iterator[Leak]:
    """A small view is collected, and keeps the whole tensor that it was cut from.

    ## Why it leaks

    Indexing and slicing share their operand's storage, and `.detach()` does too, so each `hidden[:,
    0]` in a list holds all of `hidden`. The scalar that the mean-squared, smooth-L1, binary cross-
    entropy and soft-margin losses return also keeps the storage of the unreduced loss.

    ## Example

    ```python
    @torch.no_grad()
    def embed(encoder: nn.Module, batches):
        vectors = []
        for tokens in batches:
            vectors.append(encoder(tokens)[:, 0])
        return torch.cat(vectors)
    ```

    ## Use instead

    ```python
    @torch.no_grad()
    def embed(encoder: nn.Module, batches):
        vectors = []
        for tokens in batches:
            vectors.append(encoder(tokens)[:, 0].clone())
        return torch.cat(vectors)
    ```

    ## Known limits

    Shapes are not known, so a view counts as small when it takes one position, or at most 32, by
    constant indices. `.cpu()` is taken for a copy, which it is only from another device.
    """
    for grown, view in growth.collected_views(module):
        whole = (
            f"all of `{describe(view.value)}`"
            if isinstance(view, Subscript)
            else "the storage of the unreduced loss"
        )
        yield Leak(
            grown.store.node,
            f"each entry of `{describe(grown.store.holder)}` is a view that keeps {whole}",
            "store a `.clone()` of it"
            if isinstance(view, Subscript)
            else "store `.item()`, or `.detach().clone()`",
            [Evidence(view, "the view is made here"), *repeated_by(grown.turn)],
            [Watch("holder", grown.store.holder)],
            grown.turn.loop,
        )
