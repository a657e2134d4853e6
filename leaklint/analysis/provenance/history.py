"""What a value was computed from."""

from __future__ import annotations

from collections.abc import Callable

from leaklint.analysis.core.answers import Found
from leaklint.analysis.core.merges import Merge
from leaklint.analysis.core.values import Callee, Frame, Graph, Value
from leaklint.analysis.dataflow import walk
from leaklint.analysis.dataflow.edges import Edge
from leaklint.analysis.dataflow.links import Callees
from leaklint.analysis.dataflow.value_flow import (
    WITHIN_FUNCTION,
    ValueFlow,
    is_binding,
)
from leaklint.analysis.dataflow.walk import Vertex
from leaklint.analysis.infer import calls, evaluate, tensors, variables
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Clause,
    Import,
    Loop,
    Name,
    Node,
    Scope,
)
from leaklint.facts.syntax import writer_of
from leaklint.models import torch


class _Differentiated(Callees):
    """Autograd ties the result of `apply` to its inputs, whatever the code. A record has its inputs."""

    def callees(self, call: Call, frame: Frame | None) -> Found[Callee]:
        return super().callees(call, frame) if self.has_source(call, frame) else Found()

    def has_source(self, call: Call, frame: Frame | None) -> bool:
        run = calls.callees(call, frame)
        return call.name != "apply" and any(c.function.name != "__init__" for c in run)


def graph_sources(
    node: Node, frame: Frame | None = None, through: Callable[[Node], bool] = lambda node: True
) -> list[Node]:
    """The expressions and bindings whose graphs may be part of this value's, in callees too."""
    graph = ValueFlow(_Differentiated())

    def step(source: Node, at: Frame | None) -> list[Vertex]:
        return _inputs(graph, source, at) if through(source) and not _is_free(source, at) else []

    sources = walk.reachable([(node, frame)], step)
    return list(dict.fromkeys(source for source, at in sources if not _is_free(source, at)))


def local_sources(node: Node, through_loops: bool = True) -> tuple[Node, ...]:
    """Whatever in its own function a value was computed from, with a graph or without."""

    def step(source: Node, frame: Frame | None) -> list[Vertex]:
        is_looped = is_binding(source) and isinstance(writer_of(source), Loop | Clause)
        return [] if is_looped and not through_loops else _inputs(WITHIN_FUNCTION, source, frame)

    return tuple(source for source, _ in walk.reachable([(node, None)], step))


def key_sources(key: Node) -> list[Node]:
    """The same for a key, less what only gives it a type or a device, of which there are few."""

    def step(source: Node, frame: Frame | None) -> list[Vertex]:
        is_looped = is_binding(source) and isinstance(writer_of(source), Loop | Clause)
        is_kind = isinstance(source, Attribute) and source.name in torch.KIND_ATTRIBUTES
        return [] if is_looped or is_kind else _inputs(WITHIN_FUNCTION, source, frame)

    return [source for source, _ in walk.reachable([(key, None)], step)]


def _is_free(node: Node, frame: Frame | None) -> bool:
    value: Value = (variables.bound_value if is_binding(node) else evaluate.value_of)(node, frame)
    return tensors.most_attached(tensors.contents(value)).graph is Graph.FREE


def _inputs(graph: ValueFlow, node: Node, frame: Frame | None) -> list[Vertex]:
    """Less definitions and imports, and the arguments that are always numbers."""
    numbers = {*node.arguments} - {*tensors.operands_of(node)} if isinstance(node, Call) else ()
    return [
        (edge.node, edge.frame)
        for edge in graph.predecessors(node, frame)
        if isinstance(edge, Edge)
        and not (isinstance(node, Name | Merge) and isinstance(edge.node, Scope | Import))
        and edge.node not in numbers
    ]
