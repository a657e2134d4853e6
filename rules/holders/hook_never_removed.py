from collections.abc import Iterator
from functools import partial

from leaklint_rules.holders.hook_repairs import removed_after_use

from leaklint.analysis import hooks
from leaklint.facts.nodes import (
    Module,
)
from leaklint.facts.syntax import describe
from leaklint.models import torch
from leaklint.rule import (
    Exposure,
    Leak,
    Severity,
    Watch,
    repeated_by,
    rule,
)


@rule("LK105", "hook-never-removed", Severity.ERROR)
def hook_never_removed(module: Module) -> Iterator[Leak]:
    """A hook is registered again and again on the same module, and never removed.

    ## Why it leaks

    Every registration adds a hook, with whatever its closure holds, and all of them run on every
    call. Where the hook is a method, it also keeps its object alive for as long as the module
    lives.

    ## Example

    ```python
    def features(model, batches):
        for x in batches:
            found = []
            model.body.register_forward_hook(lambda m, i, out: found.append(out.detach()))
            model(x)
            yield found[0]
    ```

    ## Use instead

    ```python
    def features(model, batches):
        for x in batches:
            found = []
            with model.body.register_forward_hook(lambda m, i, out: found.append(out.detach())):
                model(x)
            yield found[0]
    ```

    ## Fix

    Unsafe. Where the statements that follow run the model, a `with` removes the hook after them.

    ## Known limits

    A handle that is read anywhere is assumed to be used for removal. In a package, a class that
    hooks itself onto its caller's module or graph, and drops the handle, gets a warning even where
    no loop is seen.
    """
    for found in hooks.registrations(module):
        if found.is_removed:
            continue
        owner, table = describe(found.owner), torch.HOOK_TABLES.get(found.call.name)
        advice = "keep the handle that the call returns, and call `remove()` on it when done"
        watches = [Watch("holder", found.owner, table)]
        if turn := hooks.repeated_on_one_owner(found):
            yield Leak(
                found.call,
                f"`{owner}` gains another hook on every turn, and none is removed",
                advice,
                repeated_by(turn),
                watches,
                turn.driver,
                Exposure("call", f"call it once, or clear `{table}` of the hooked module"),
                repair=partial(removed_after_use, found),
            )
        elif definition := hooks.pinned_class(found):
            yield Leak(
                found.call,
                f"this hook cannot be removed, so every `{definition.name}` stays alive as "
                f"long as `{owner}` does",
                advice,
                watches=watches,
                exposure=Exposure("call", "build one for each model and reuse it"),
                severity=Severity.WARNING,
            )
