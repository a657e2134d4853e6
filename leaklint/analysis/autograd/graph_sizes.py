"""Whether the graphs that a loop keeps add up to enough to report."""

from __future__ import annotations

from leaklint.analysis.autograd import escape
from leaklint.analysis.autograd.kept_graphs import evaluates, runs_a_model, trains
from leaklint.analysis.core.queries import current
from leaklint.analysis.core.values import Tensor
from leaklint.analysis.infer import classes
from leaklint.analysis.lifetime import repetition
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Attribute, Call, Function, Node, Parameter
from leaklint.facts.syntax import (
    Repeater,
    constant,
    loop_header,
    loops_around,
    returned_values,
)
from leaklint.models import conventions

_DEMONSTRATED_STEPS = 12


def doubt_about_size(graph: Tensor, turn: Turn) -> str | None:
    """The missing link where a loop is very short, or only adds to a graph that is there already."""
    if turn.loop is None:
        is_one_pass = only_collects(turn.driver)
        return "nothing is trained here, so the model may be frozen" if is_one_pass else None
    if trains(turn.loop):
        is_brief = _is_part_of_a_step(turn.loop) or _runs_along_a_batch(turn.loop)
        return "the loop is over the parts of one batch, so it may be short" if is_brief else None
    if _runs_over_a_table(turn.loop) and not evaluates(turn.loop):
        return "the loop is not seen to be long"
    if _is_a_demonstration(turn.loop):
        return "the cell neither trains nor evaluates, so it may only show a small example"
    if graph.origin is None:
        return None
    if repetition.runs_over_a_handful(turn.loop):
        return "the loop has only a few items, and it is not known how large their graphs are"
    if any(map(runs_a_model, repetition.calls_within(turn.driver))):
        return None
    if repetition.runs_in(graph.origin, turn.driver) or isinstance(graph.origin, Parameter):
        return None
    return "the loop runs no model, so its iterations may add little to the graph that they share"


def only_collects(driver: Node) -> bool:
    """A training step that gives no loss, as in a method that only fills a memory bank."""
    return (
        isinstance(driver, Function)
        and driver.name in current().models.loss_methods
        and all(constant(value, ...) is None for value in returned_values(driver))
        and not any(map(escape.is_backward, repetition.calls_within(driver)))
    )


def _is_part_of_a_step(loop: Repeater) -> bool:
    """Whether it only accumulates gradients, for an optimizer step that follows it."""
    own = [call for call in loop.scope.find(Call) if _is_optimizer_step(call)]
    is_followed = any(call.id > loop.end and call.scope is loop.scope for call in own)
    is_stepped = any(map(loop.contains, own)) or repetition.runs_over_a_loader(loop)
    return is_followed and not is_stepped and not loops_around(loop)


def _runs_along_a_batch(loop: Repeater) -> bool:
    """`range(x.size(1))`, in a function: the steps of one sequence."""
    source, _ = loop_header(loop)
    ranges = (c for c in source.find(Call) if c.name == "range" and len(c.arguments) == 1)
    sizes = (size for r in ranges for size in r.find(Call) if size.name == "size")
    return isinstance(loop.scope, Function) and any(constant(s.argument(0)) for s in sizes)


def _runs_over_a_table(loop: Repeater) -> bool:
    """A dict, or something of its own object's, whose name does not say that it is data."""
    source, _ = loop_header(loop)
    is_dict = isinstance(source, Call) and source.name in ("items", "keys", "values")
    is_own = isinstance(source, Attribute) and classes.class_of_self(source.value) is not None
    is_long = repetition.runs_over_data(loop) or conventions.is_inference(loop.scope.name)
    return (is_dict or is_own) and not is_long


def _is_optimizer_step(call: Call) -> bool:
    return call.name == "step" and conventions.is_optimizer(getattr(call.receiver, "name", ""))


def _is_a_demonstration(loop: Repeater) -> bool:
    """A notebook's count of steps, with no data set and no model in evaluation mode."""
    source, _ = loop_header(loop)
    is_counted = isinstance(source, Call) and source.name == "range" and len(source.arguments) == 1
    is_over_data = any(call.name == "len" for call in source.find(Call)) or evaluates(loop)
    count = constant(source.arguments[0]) if isinstance(source, Call) and is_counted else None
    is_long = isinstance(count, int) and count > _DEMONSTRATED_STEPS
    return bool(loop.module.notebook) and is_counted and not is_over_data and not is_long
