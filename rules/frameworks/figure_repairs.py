"""Closing a Matplotlib figure once it has been saved."""

from __future__ import annotations

from leaklint_rules.frameworks import figures

from leaklint.analysis import evaluate, flow, repetition, usage
from leaklint.facts.nodes import Attribute, Block, Call, Jump, Module, Name, Node
from leaklint.findings import Fix
from leaklint.fix import names
from leaklint.fix.editor import Editor
from leaklint.models import pyplot


def closed_once_saved(opening: Call) -> Fix | None:
    if _is_interactive(opening.module):
        return None
    statement, editor = opening.statement, Editor(opening.module)
    block, figure = statement.parent, figures.variable_of(opening)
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
