"""Figures that pyplot is left holding on every turn."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.analysis import (
    callers,
    calls,
    evaluate,
    flow,
    parameters,
    repetition,
    retention,
    usage,
    variation,
)
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Display,
    Function,
    Jump,
    Module,
    Name,
    Node,
    Subscript,
)
from leaklint.facts.syntax import constant, targets_of
from leaklint.models import pyplot

_MAX_STEPS = 6


def never_closed(module: Module) -> Iterator[tuple[Call, Turn]]:
    if not usage.uses(module, "matplotlib", "pylab") or _shows_them(module):
        return
    for call in usage.calls_to(module, pyplot.OPENERS):
        number = call.argument(*pyplot.OPENERS[evaluate.foreign_name(call.func)])
        turns = [] if retention.runs_once(call) else variation.long_turns(call)
        if number is not None and constant(number, ...) is not None:
            turns = [turn for turn in turns if variation.variation(number, turn, turn.frame)]
        if turns and not _is_closed(call) and not _is_handed_over(call, _MAX_STEPS):
            yield call, turns[0]


def variable_of(opening: Call) -> Name | None:
    """The `figure` of `figure = plt.figure()` or `figure, axes = plt.subplots()`."""
    target = next(iter(targets_of(opening)), None)
    target = target.items[0] if isinstance(target, Display) else target
    return target if isinstance(target, Name) and opening.name != "matshow" else None


def _shows_them(module: Module) -> bool:
    """A window, or a notebook, closes what it has shown."""
    chosen = (constant(call.argument(0)) for call in usage.calls_to(module, pyplot.SWITCHES))
    is_for_files = any(str(backend).lower() in pyplot.FILE_BACKENDS for backend in chosen)
    return not is_for_files and bool(usage.calls_to(module, {pyplot.SHOW}))


def _is_closed(opening: Call) -> bool:
    drivers = [turn.driver for turn in repetition.turns(opening)]
    within = [call for driver in drivers for call in repetition.calls_within(driver)]
    if any(call.name in pyplot.CLOSING_METHODS for call in within):
        return True
    elsewhere = (call for call in within if evaluate.foreign_name(call.func) == pyplot.CLOSE)
    for close in (*usage.calls_to(opening.module, {pyplot.CLOSE}), *elsewhere):
        which = close.argument(0, "fig")
        if constant(which) == "all" and "get_fignums" in opening.module.calls:
            return True  # they are left open in order to be gone through
        is_in_turn = close in within or any(repetition.runs_in(close, d) for d in drivers)
        if is_in_turn and not _is_another_figure(which, opening):
            return True
    return False


def _is_another_figure(which: Node | None, opening: Call) -> bool:
    others = (
        call for call in usage.calls_to(opening.module, pyplot.OPENERS) if call is not opening
    )
    bindings = set(flow.definitions(which)) if isinstance(which, Name) else set()
    return bool(bindings) and bindings <= set(map(variable_of, others))


def _is_handed_over(node: Node, steps: int) -> bool:
    """Whether it is kept on purpose, or reaches code that is not read and may close it."""
    parent, onward = node.parent, list[Node]()
    if not steps:
        return True
    if node.statement is node or isinstance(parent, Attribute):
        return False
    if isinstance(parent, Display | Subscript):
        onward = [parent]
    elif isinstance(parent, Jump) and isinstance(node.scope, Function):
        onward = [site.call for site in callers.calls_of(node.scope)]
    elif isinstance(parent, Call):
        if name := evaluate.foreign_name(parent.func):
            return not name.startswith(("matplotlib.", "builtins."))
        given = [parameters.parameter_for(node, c, parent) for c in calls.callees(parent)]
        if not given or not all(given):
            return parent.name != "savefig"  # as PdfPages has it
        onward = [read for parameter in given if parameter for read in flow.uses(parameter)]
    elif targets := targets_of(node):
        firsts = [t.items[0] if isinstance(t, Display) else t for t in targets]
        if not all(isinstance(target, Name) for target in firsts):
            return any(isinstance(target, Subscript) for target in firsts)
        onward = [read for target in firsts for read in flow.uses(target)]
    else:
        return True
    return any(_is_handed_over(following, steps - 1) for following in onward)
