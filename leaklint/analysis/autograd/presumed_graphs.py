"""Values that the code does not show to have a graph, and that may well have one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from leaklint.analysis.core.queries import current
from leaklint.analysis.core.values import Frame, Graph, Tensor
from leaklint.analysis.infer import calls, evaluate, grad_mode, tensors, variables
from leaklint.analysis.provenance import history, usage
from leaklint.facts.nodes import Attribute, Call, Name, Node, Parameter
from leaklint.facts.syntax import describe, targets_of
from leaklint.models import conventions, torch


class Presumed(NamedTuple):
    graph: Tensor
    missing_link: str


def in_values(values: Iterable[Node], frame: Frame | None) -> Presumed | None:
    for value in filter(lambda node: grad_mode.at(node, frame) is grad_mode.ON, values):
        for source in sources(value, frame):
            if link := _link(source, frame if source.scope is value.scope else None):
                return Presumed(Tensor(Graph.ATTACHED, source), link)
    return None


def sources(value: Node, frame: Frame | None) -> list[Node]:
    return history.graph_sources(value, frame, _may_keep_a_graph)


def _may_keep_a_graph(node: Node) -> bool:
    """Past a call that is not read, the search only goes on if it has to do with a model."""
    if isinstance(node, Attribute):
        return current().models.is_output_field(node.name) or conventions.is_loss(node.name)
    if not isinstance(node, Call) or calls.callees(node):
        return True
    is_operation = node.name in torch.DIFFERENTIABLE or node.name in ("values", "items", "get")
    return (
        is_operation
        or conventions.is_loss(node.name)
        or "reduce" in node.name
        or "gather" in node.name
    )


def _link(source: Node, frame: Frame | None) -> str | None:
    if isinstance(source, Parameter) and conventions.is_loss(source.name):
        is_unknown = tensors.is_vague(variables.bound_value(source, frame))
        return (
            f"it is not known whether `{source.name}` is given with a graph" if is_unknown else None
        )
    if not isinstance(source, Call):
        return None
    is_named = conventions.is_model(source.name) or conventions.is_loss(source.name)
    is_named = is_named or _runs_a_part_of_a_model(source) or _gives_a_loss(source)
    if not is_named or source.name[:1].isupper() or evaluate.foreign_name(source.func):
        return None
    is_on = grad_mode.at(source, frame) is grad_mode.ON
    if not is_on or not tensors.is_vague(evaluate.value_of(source.func, frame)):
        return None
    return f"it is not known whether `{describe(source.func)}` gives a tensor with a graph"


def _runs_a_part_of_a_model(call: Call) -> bool:
    """`model.encode_image(x)`."""
    is_on_a_model = conventions.is_model(getattr(call.receiver, "name", ""))
    return is_on_a_model and conventions.is_forward(call.name) and bool(call.arguments)


def _gives_a_loss(call: Call) -> bool:
    """`loss = agent.update(batch)`."""
    is_operation = call.name in torch.DIFFERENTIABLE or conventions.converts(call.name)
    if is_operation or not call.arguments or not calls.is_unresolved(call):
        return False
    named = (name.name for target in targets_of(call) for name in target.find(Name))
    return usage.is_torchs(call.module) and any(map(conventions.is_loss, named))
