"""Models that are run on an input of another shape on every turn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from leaklint.analysis import axes, identity, usage, variation
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Call, Module, Node
from leaklint.models import Predictor, keras, known


@dataclass(frozen=True)
class Prediction:
    call: Call
    predictor: Predictor
    turn: Turn
    #: What gives the input its changing shape.
    cause: Node


def with_changing_shapes(module: Module) -> Iterator[Prediction]:
    for predictor in known.PREDICTORS:
        for call, model in _calls(module, predictor):
            for turn in variation.long_turns(call):
                cause = _cause(call, predictor, turn)
                is_same = identity.identity_of(model, turn) is Identity.SAME
                if cause and is_same and not usage.is_called_in(turn.driver, {keras.CLEAR_SESSION}):
                    yield Prediction(call, predictor, turn, cause)
                    break


def _calls(module: Module, predictor: Predictor) -> Iterator[tuple[Call, Node]]:
    """Each with the expression for its model."""
    for call in module.calls_named(*predictor.calls):
        is_repeated = call.receiver is not None and variation.long_turns(call)
        if call.receiver and is_repeated and usage.origins(call.receiver, predictor.models):
            yield call, call.receiver
    functions = {name for name in predictor.calls if "." in name}
    if usage.uses(module, *(name.partition(".")[0] for name in functions)):
        yield from ((c, c.arguments[0]) for c in usage.calls_to(module, functions) if c.arguments)


def _cause(call: Call, predictor: Predictor, turn: Turn) -> Node | None:
    for length in filter(None, (call.argument(None, keyword) for keyword in predictor.lengths)):
        if variation.variation(length, turn, turn.frame):
            return length
    inputs = call.argument(predictor.position, "x")
    changes = axes.changes_in(inputs, turn, turn.frame) if inputs else []
    return next((c.cause for c in changes if c.axis or predictor.minds_batch_size), None)
