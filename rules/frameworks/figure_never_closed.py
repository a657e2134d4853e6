from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from leaklint.analysis import (
    calls,
    evaluate,
    flow,
    repetition,
    usage,
    variation,
    walk,
)
from leaklint.analysis.core.queries import true_in_doubt
from leaklint.analysis.core.values import Frame
from leaklint.analysis.dataflow.edges import Kind
from leaklint.analysis.dataflow.value_flow import (
    ACROSS_PROJECT,
    is_binding,
)
from leaklint.analysis.dataflow.walk import Vertex
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Block,
    Call,
    Display,
    Jump,
    Module,
    Name,
    Node,
    Subscript,
)
from leaklint.facts.syntax import constant, describe, targets_of
from leaklint.findings import Fix
from leaklint.fix import names
from leaklint.fix.editor import Editor
from leaklint.models import pyplot
from leaklint.rule import Leak, Severity, Watch, repeated_by, rule

_CARRYING = {Kind.VARIABLE, Kind.ARGUMENT, Kind.RETURN, Kind.PACKED, Kind.UNPACKED}


@rule("LK509", "figure-never-closed", Severity.ERROR)
def figure_never_closed(module: Module) -> Iterator[Leak]:
    """A Matplotlib figure is opened on every iteration, and never closed.

    ## Why it leaks

    pyplot keeps every figure until it is closed, with its pixel buffer once it has been saved.
    `plt.clf()` empties a figure and leaves it open. On Matplotlib 3.11, one with a plot keeps 300 KB
    before it is drawn.

    ## Example

    ```python
    for epoch in range(100):
        figure, axes = plt.subplots()
        axes.plot(losses)
        figure.savefig(f"{epoch}.png")
    ```

    ## Use instead

    ```python
    for epoch in range(100):
        figure, axes = plt.subplots()
        axes.plot(losses)
        figure.savefig(f"{epoch}.png")
        plt.close(figure)
    ```

    ## Fix

    Unsafe. A figure that is saved in the block that opens it is closed after its last use there.
    Nothing is closed in a notebook or in interactive mode, where the figure is on show.

    ## Known limits

    A file that calls `plt.show()` is left alone, unless it chooses a back end without windows. So are a
    figure with a fixed name or number, one that is collected, and one that reaches code that is not read.
    """
    for call, turn in never_closed(module):
        yield Leak(
            call,
            f"`{describe(call.func)}` opens a figure on every step, and pyplot keeps each until it is closed",
            "call `plt.close(figure)` when it has been saved",
            repeated_by(turn),
            [Watch("cached", call)],
            turn.loop,
            repair=partial(closed_once_saved, call),
        )


def never_closed(module: Module) -> Iterator[tuple[Call, Turn]]:
    if not usage.uses(module, "matplotlib", "pylab") or _shows_them(module):
        return
    for call in usage.calls_to(module, pyplot.OPENERS):
        number = call.argument(*pyplot.OPENERS[evaluate.foreign_name(call.func)])
        turns = [] if repetition.runs_once(call) else variation.long_turns(call)
        if number is not None and constant(number, ...) is not None:
            turns = [turn for turn in turns if variation.variation(number, turn, turn.frame)]
        if turns and not _is_closed(call) and not _is_handed_over(call):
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


@true_in_doubt
def _is_handed_over(figure: Node) -> bool:
    """Whether it is kept on purpose, or reaches code that is not read and may close it."""
    return any(_hands_over(node) for node, _ in walk.reachable([(figure, None)], _carriers))


def _carriers(node: Node, frame: Frame | None) -> list[Vertex]:
    onward = walk.along(ACROSS_PROJECT.successors(node), _CARRYING)
    is_unpacked = isinstance(node, Display) and is_binding(node)  # `figure, axes = …`
    return [(carrier, None) for carrier, _ in (onward[:1] if is_unpacked else onward)]


def _hands_over(node: Node) -> bool:
    parent = node.parent
    if is_binding(node):
        return isinstance(node, Subscript)
    if isinstance(parent, Call):
        if name := evaluate.foreign_name(parent.func):
            return not name.startswith(("matplotlib.", "builtins."))
        return not calls.callees(parent) and parent.name != "savefig"  # as PdfPages has it
    is_followed = isinstance(parent, Assign | Attribute | Display | Jump | Subscript)
    return node.statement is not node and not is_followed


def closed_once_saved(opening: Call) -> Fix | None:
    if _is_interactive(opening.module):
        return None
    statement, editor = opening.statement, Editor(opening.module)
    block, figure = statement.parent, variable_of(opening)
    assert isinstance(block, Block)
    later = block.statements[block.statements.index(statement) + 1 :]
    others = [
        call for call in usage.calls_to(opening.module, pyplot.OPENERS) if call is not opening
    ]
    following = next((s for s in later if any(map(s.contains, others))), None)
    own = later[: later.index(following)] if following else later
    reads = [read for name in statement.find(Name) if name.written for read in flow.uses(name)]
    users = [s for s in own if any(map(s.contains, reads)) or _calls_pyplot(s)]
    is_saved = any(c.name == "savefig" for user in users for c in repetition.calls_within(user))
    if (
        not is_saved
        or users[-1].find(Jump)
        or not all(any(u.contains(r) for u in users) for r in reads)
    ):
        return None
    if isinstance(opening.func, Attribute):
        close = f"{editor.text(opening.func.value)}.close"
    else:
        close = names.spelled(editor, pyplot.CLOSE, statement)
    editor.lines_after(users[-1], f"{close}({figure.name if figure else ''})")
    return editor.fix(
        "close the figure once it is saved", "later pyplot calls no longer draw on it or show it"
    )


def _is_interactive(module: Module) -> bool:
    """Whether someone may be looking at its figures, in a window or under a notebook's cell."""
    return module.notebook is not None or bool(module.calls_named(*pyplot.INTERACTIVE_CALLS))


def _calls_pyplot(statement: Node) -> bool:
    called = (evaluate.foreign_name(call.func) for call in repetition.calls_within(statement))
    return any(name.startswith(pyplot.PYPLOT) for name in called)
