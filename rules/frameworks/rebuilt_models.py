"""Keras models that are built, run and dropped on every turn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from leaklint.analysis import evaluate, handovers, identity, repetition, retention, usage
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Call, Module
from leaklint.models import keras


@dataclass(frozen=True)
class Rebuilt:
    run: Call
    construction: Call
    turn: Turn


def without_clearing(module: Module) -> Iterator[Rebuilt]:
    seen = set()
    for run in sorted(
        module.calls_named(*keras.RUNNERS), key=lambda c: c.name not in keras.FITTERS
    ):
        turns = [turn for turn in repetition.turns(run) if turn.loop] if run.receiver else []
        found = next(filter(None, (_rebuilt(run, turn) for turn in turns)), None)
        if found is None or (found.construction, found.turn.driver) in seen:
            continue
        seen.add((found.construction, found.turn.driver))
        if not any(usage.is_called_in(turn.driver, {keras.CLEAR_SESSION}) for turn in turns):
            yield found


def _rebuilt(run: Call, turn: Turn) -> Rebuilt | None:
    assert run.receiver is not None
    for made in usage.origins(run.receiver, keras.MODELS, turn.frame):
        if not isinstance(made, Call) or not repetition.runs_in(made, turn.driver):
            continue
        if evaluate.foreign_name(made.func) == keras.CLONE and run.name not in keras.FITTERS:
            continue  # its layers keep their names, so nothing new is cached
        is_fresh = identity.identity_of(run.receiver, turn) is Identity.FRESH
        # An ensemble's members are kept on purpose.
        is_kept = any(handovers.containers_reached(made))
        if is_fresh and not is_kept and not retention.runs_once(made):
            return Rebuilt(run, made, turn)
    return None
