"""Autograd graphs that outlive their iteration, and whether anything needs them to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from leaklint.analysis.autograd import escape, presumed_graphs
from leaklint.analysis.core.queries import current, query
from leaklint.analysis.core.values import Tensor
from leaklint.analysis.dataflow import places
from leaklint.analysis.dataflow.holders import Holder, Place
from leaklint.analysis.infer import calls, classes, evaluate, imports, tensors, trainable
from leaklint.analysis.lifetime import releases, repetition, retention
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Call, Function, Name, Node, Operation
from leaklint.facts.syntax import (
    Repeater,
    conditions,
    constant,
)
from leaklint.findings import Severity
from leaklint.models import conventions, torch

UNKNOWN_CALLERS = "it is not known whether a caller differentiates the result"
_LONG_PERIOD = 100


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
    missing_link: str | None = None

    @property
    def severity(self) -> Severity | None:
        """A short loop's own variable is soon freed."""
        loop = self.turn.loop
        is_own = self.place is None or isinstance(self.place.owner, Function)
        is_brief = loop is not None and is_own and repetition.is_short(loop)
        return Severity.WARNING if is_brief and not self.is_training else None

    @property
    def is_training(self) -> bool:
        return trains(self.turn.driver)

    @property
    def what(self) -> str:
        """A backward pass frees the activations, and leaves the nodes."""
        return "the graph" if self.is_training else "the graph and activations"


def candidate_turns(target: Node, values: list[Node], presumes: bool) -> list[tuple[Turn, Holder]]:
    # A local variable's loops are quicker to judge than its values are.
    is_worth_asking = (
        retention.is_local_to_its_call(target)
        or any(map(tensors.may_be_in, values))
        or (presumes and presumed_graphs.in_values(values, None))
    )
    if not is_worth_asking:
        return []
    return [
        (turn, holder)
        for turn, holder in retention.turns_outlived(target)
        if may_be_unneeded(turn, values) or (presumes and may_infer(turn))
    ]


def may_infer(turn: Turn) -> bool:
    """Whether only the name of its function says that a loop's results need no graph."""
    loop = turn.loop
    if loop is None or turn.path or not conventions.is_inference(loop.scope.name):
        return False
    called = (call.name for call in loop.find(Call))
    is_run = any(conventions.is_model(name) or conventions.is_forward(name) for name in called)
    return is_run and not _is_in_a_layer(loop)


def _is_in_a_layer(loop: Repeater) -> bool:
    """A module's own `encode` is as a rule a part of its forward pass."""
    owner = getattr(loop.scope, "owner", None)
    return owner is not None and classes.is_module(owner) and not repetition.runs_over_data(loop)


def may_be_unneeded(turn: Turn, values: Sequence[Node] = ()) -> bool:
    """A package's loop that neither trains nor evaluates is taken to compute something
    differentiable for its callers.
    """
    driver = turn.driver
    if turn.loop is None or not imports.is_library(driver.module):
        return True
    return evaluates(driver) or trains(driver) or any(map(_leaves_the_device, values))


def _leaves_the_device(value: Node) -> bool:
    return isinstance(value, Call) and value.name == "cpu"


def runs_a_model(call: Call) -> bool:
    if call.name in torch.DIFFERENTIABLE or evaluate.foreign_name(call.func):
        return False
    return bool(calls.callees(call)) or any(map(trainable.is_module, evaluate.value_of(call.func)))


def is_idle(
    holder: Holder, turn: Turn, ignoring: tuple[Node, ...] = (), added: Sequence[Node] = ()
) -> bool:
    """Whether the holder is never reset between iterations, and no later backward pass needs it."""
    is_kept = may_be_unneeded(turn, added) and not retention.is_released(holder, turn, ignoring)
    return is_kept and _is_spent(holder, turn, added)


def doubt_about_idling(
    holder: Holder, turn: Turn, ignoring: tuple[Node, ...], added: Sequence[Node]
) -> str | None:
    """The missing link of one that may be idle, and is not seen to be."""
    if not retention.is_released(holder, turn, ignoring):
        is_handed_on = may_infer(turn) and not escape.fate_of(places.reads(holder.place)).backward
        return UNKNOWN_CALLERS if is_handed_on else None
    if _is_reset_now_and_then(holder, turn, ignoring) and _is_spent(holder, turn, added):
        return "it is reset now and then, and it is not known after how many steps"
    if retention.is_local_to_its_call(holder.base):
        return None
    link = retention.doubt_about_release(holder, turn, ignoring)
    return link if link and _is_spent(holder, turn, added) else None


def _is_reset_now_and_then(holder: Holder, turn: Turn, ignoring: tuple[Node, ...]) -> bool:
    """`if step % 2000 == 0: total = 0`, in a loop that trains."""
    others = (r for r in releases.releases(holder.place) if r not in ignoring)
    resets = [r for r in others if repetition.runs_in(r, turn.driver)]
    return bool(resets) and trains(turn.driver) and all(map(_is_periodic, resets))


def _is_periodic(node: Node) -> bool:
    remainders = (o for test, _ in conditions(node) for o in test.find(Operation))
    periods = [constant(o.operands[1]) for o in remainders if o.operator == "%"]
    return any(not isinstance(period, int) or period >= _LONG_PERIOD for period in periods)


def _is_spent(holder: Holder, turn: Turn, added: Sequence[Node]) -> bool:
    is_handed_in = isinstance(holder.base, Name) and holder.is_parameter
    if turn.loop is None:
        return True
    reads = places.reads(holder.place)
    if any(map(_leaves_the_device, added)) and not escape.fate_of(reads).backward:
        return True  # what is taken off the device is a result, wherever it goes next
    return is_unneeded(reads, turn.driver, is_handed_in)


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
        return driver.name in current().models.loss_methods or repetition.makes_one_update(driver)
    return any(
        call.name in current().models.backward_methods and "create_graph" not in call.keywords
        for call in repetition.calls_within(driver)
    )


def evaluates(loop: Node) -> bool:
    """Whether its function has put a model in evaluation mode, or it goes through a data set."""
    switches = loop.module.calls.get("eval", ())
    if any(c.scope is loop.scope and c.id < loop.id and c.receiver for c in switches):
        return True
    return isinstance(loop, Repeater) and repetition.runs_over_a_loader(loop)
