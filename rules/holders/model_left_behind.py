from collections.abc import Iterator

from leaklint_rules.holders import leftovers

from leaklint.facts.nodes import (
    Module,
)
from leaklint.facts.syntax import describe
from leaklint.rule import (
    Evidence,
    Exposure,
    Leak,
    Severity,
    Watch,
    rule,
)


@rule("LK109", "model-left-behind", Severity.WARNING)
def model_left_behind(module: Module) -> Iterator[Leak]:
    """A package keeps its caller's model in a global, or leaves tensors on it.

    ## Why it leaks

    The caller drops the model, or takes the hooks off, and expects the memory back. A global that
    was given the model or its parameters still holds them, and tensors that a hook parked on a
    module stay until the module goes.

    ## Example

    ```python
    names = {}

    def remember(model):
        for name, parameter in model.named_parameters():
            names[parameter] = name
    ```

    ## Use instead

    ```python
    names = weakref.WeakKeyDictionary()

    def remember(model):
        for name, module in model.named_modules():
            names[module] = name
    ```

    ## Known limits

    Only functions that may be called for several models count: those of a package, those with no
    known caller, and those called in a loop. Any code that empties the global, or deletes the
    attribute, silences the rule.
    """
    for node, holder, parameter in leftovers.models_in_globals(module):
        label = holder.place.label
        yield Leak(
            node,
            f"`{label}` keeps the `{parameter.name}` that `{node.scope.name}` is given, or "
            "its parts, after the caller has dropped it",
            f"hold them weakly, or empty `{label}` when the model is done with",
            [Evidence(holder.origin, f"`{label}` lives as long as the process")],
            [Watch("registry", holder.base)],
            exposure=Exposure("call", f"call `{label}.clear()` between models", holder.place),
        )
    for first, *others in leftovers.parked_by_hooks(module):
        yield Leak(
            first.node,
            "the hook is removed later, but the tensor that it leaves in "
            f"`{describe(first.holder)}.{first.attribute}` is not",
            "delete the attribute where the hook is removed",
            [Evidence(other.node, "and so is this one") for other in others],
        )
