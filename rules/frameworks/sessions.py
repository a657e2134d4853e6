"""Clearing the Keras session between models."""

from __future__ import annotations

from leaklint_rules.frameworks.rebuilt_models import Rebuilt

from leaklint.analysis import repetition, usage
from leaklint.facts.nodes import Import, Loop, Module
from leaklint.findings import Fix
from leaklint.fix import names
from leaklint.fix.editor import Editor
from leaklint.models import Patterns, keras, within

_SESSION_STATE = Patterns(
    within("keras", "Input layers.* mixed_precision.* config.* backend.set_*")
)


def cleared_on_every_turn(found: Rebuilt) -> Fix | None:
    loop, module = found.turn.loop, found.run.module
    if not isinstance(loop, Loop) or loop.module is not module:
        return None
    made = [*usage.calls_to(module, _SESSION_STATE), *usage.calls_to(module, keras.MODELS)]
    home = _home(module)
    if home is None or not all(repetition.runs_in(call, loop) for call in made):
        return None
    editor, first = Editor(module), loop.body.statements[0]
    clear = names.spelled(editor, home + keras.CLEAR_SESSION.removeprefix("keras"), first)
    editor.lines_before(first, f"{clear}()")
    return editor.fix(
        "clear the Keras session at the start of each turn",
        "layer names start again, and so do the seeded draws of `keras.random`",
    )


def _home(module: Module) -> str | None:
    """The Keras that the file imports: there may be two in one environment."""
    imported = [f"{node.source}.{node.member or ''}." for node in module.find(Import)]
    named = {home for home in keras.HOMES for name in imported if name.startswith(f"{home}.")}
    if not named and usage.uses(module, "tensorflow"):
        return "tensorflow.keras"
    return named.pop() if len(named) == 1 else None
