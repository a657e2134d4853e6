"""Autograd graphs that outlive their iteration, and whether anything needs them to."""

from __future__ import annotations

from dataclasses import dataclass

from leaklint.analysis.autograd import escape
from leaklint.analysis.core.queries import current, query
from leaklint.analysis.core.values import Tensor
from leaklint.analysis.dataflow import places
from leaklint.analysis.dataflow.holders import Holder, Place
from leaklint.analysis.infer import imports, tensors
from leaklint.analysis.lifetime import repetition, retention
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Function, Name, Node


@dataclass(frozen=True)
class KeptGraph:
    node: Node
    #: The container, or what is updated; for a collection with no name, one of its entries.
    target: Node
    graph: Tensor
    turn: Turn
    #: The expressions that bring the graph in.
    added: tuple[Node, ...]
    place: Place | None = None
    #: Other statements that belong to the same leak.
    others: tuple[Node, ...] = ()

    @property
    def is_training(self) -> bool:
        return trains(self.turn.driver)

    @property
    def what(self) -> str:
        """A backward pass frees the activations, and leaves the nodes."""
        return "the graph" if self.is_training else "the graph and activations"


def candidate_turns(target: Node, values: list[Node]) -> list[tuple[Turn, Holder]]:
    # A local variable's loops are quicker to judge than its values are.
    if not retention.is_local_to_its_call(target) and not any(map(tensors.may_be_in, values)):
        return []
    return [pair for pair in retention.turns_outlived(target) if may_be_unneeded(pair[0])]


def may_be_unneeded(turn: Turn) -> bool:
    """A package's loop that neither trains nor evaluates is taken to compute something
    differentiable for its callers.
    """
    driver = turn.driver
    if turn.loop is None or not imports.is_library(driver.module):
        return True
    return evaluates(driver) or trains(driver)


def is_idle(holder: Holder, turn: Turn, ignoring: tuple[Node, ...] = ()) -> bool:
    """Whether the holder is never reset between iterations, and no later backward pass needs it."""
    if retention.is_released(holder, turn, ignoring):
        return False
    is_handed_in = isinstance(holder.base, Name) and holder.is_parameter
    return turn.loop is None or is_unneeded(places.reads(holder.place), turn.driver, is_handed_in)


def is_unneeded(values: tuple[Node, ...], loop: Node, escapes: bool = False) -> bool:
    """Whether no backward pass needs the graphs that these expressions hold of earlier iterations."""
    outcome = escape.fate_of(values)
    escapes = escapes or outcome.escapes
    if outcome.backward:
        is_own = all(repetition.runs_in(call, loop) for call in outcome.backward)
        return is_own and (trains(loop) or not escapes)
    return not escapes or trains(loop) or evaluates(loop)


@query(unknown=False)
def trains(driver: Node) -> bool:
    """Whether each iteration has a backward pass of its own."""
    if isinstance(driver, Function):
        return driver.name in current().models.loss_methods
    return any(
        call.name in current().models.backward_methods and "create_graph" not in call.keywords
        for call in repetition.calls_within(driver)
    )


def evaluates(loop: Node) -> bool:
    """Whether its function has put a model in evaluation mode."""
    switches = loop.module.calls.get("eval", ())
    return any(c.scope is loop.scope and c.id < loop.id and c.receiver for c in switches)
