from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from leaklint.analysis import escape, evaluate, flow, history, hooks, repetition, trainable
from leaklint.analysis.lifetime.hooks import Registration
from leaklint.facts.nodes import (
    Block,
    Call,
    If,
    Loop,
    Module,
    Name,
    Node,
    Parameter,
)
from leaklint.facts.syntax import describe
from leaklint.findings import Fix
from leaklint.fix import names
from leaklint.fix.editor import Editor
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
                f"`{owner}` gains another hook on every iteration, and none is removed",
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


def removed_after_use(found: Registration) -> Fix | None:
    """Only where the code that follows in the same block runs the model."""
    call, editor = found.call, Editor(found.call.module)
    if call.statement is not call:
        return None
    first: Node = call
    while not (rest := _users_after(first, found)):
        outer = first.parent and first.parent.parent
        is_over_layers = isinstance(outer, Loop) and not repetition.is_open_ended(outer)
        if outer is None or not (is_over_layers or isinstance(outer, If)):
            return None
        first = outer
    if first is call:
        editor.before(call, "with ")
        editor.after(call, ":")
        editor.indent(editor.span(call).end_line + 1, rest[-1])
    else:
        stack = names.unused_name(call.module, "registered")
        manager = names.spelled(editor, "contextlib.ExitStack", first)
        editor.nest(f"with {manager}() as {stack}:", first, rest[-1])
        editor.before(call, f"{stack}.enter_context(")
        editor.after(call, ")")
    return editor.fix(
        "remove the hook after the statements that run the model",
        "it no longer runs on later calls, so its effects no longer add up",
    )


def _users_after(statement: Node, found: Registration) -> list[Node]:
    """The statements that follow, up to the last that makes the hook run."""
    block = statement.parent
    assert isinstance(block, Block)
    later = block.statements[block.statements.index(statement) + 1 :]
    is_backward = found.call.name in torch.BACKWARD_HOOKS
    test = escape.is_backward if is_backward else lambda call: _runs_a_model(call, found)
    used = [i for i, other in enumerate(later) if any(map(test, repetition.calls_within(other)))]
    return later[: used[-1] + 1] if used else []


def _runs_a_model(call: Call, found: Registration) -> bool:
    if any(map(trainable.is_module, evaluate.value_of(call.func))):
        return not describe(call.func).lower().endswith(("loss", "criterion"))
    roots = {s for s in history.local_sources(found.owner) if isinstance(s, Parameter)}
    return isinstance(call.func, Name) and not roots.isdisjoint(flow.definitions(call.func))
