"""What a value was computed from."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.analysis.core import flow, stores
from leaklint.analysis.core.values import Frame, Graph, Value
from leaklint.analysis.infer import calls, evaluate, parameters, tensors, variables
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Call,
    Choice,
    Clause,
    Comprehension,
    Function,
    Loop,
    Name,
    Node,
    Parameter,
    Subscript,
    Target,
    Update,
)
from leaklint.facts.syntax import assigned_value, returned_values, writer_of

_MAX_NODES = 600

_Step = tuple[Node, Frame | None]


def graph_sources(node: Node, frame: Frame | None = None) -> list[Node]:
    """The expressions and bindings whose graphs may be part of this value's, in callees too."""
    return _search(node, frame, follow_graph=True)


def local_sources(node: Node, through_loops: bool = True) -> list[Node]:
    """Whatever in its own function a value was computed from, with a graph or without."""
    return _search(node, None, follow_graph=False, through_loops=through_loops)


def _search(
    start: Node, start_frame: Frame | None, follow_graph: bool, through_loops: bool = True
) -> list[Node]:
    found: dict[_Step, None] = {}
    pending: list[_Step] = [(start, start_frame)]
    while pending and len(found) < _MAX_NODES:
        step = node, frame = pending.pop(0)
        if step in found or (follow_graph and _is_free(node, frame)):
            continue
        found[step] = None
        if through_loops or not (_is_binding(node) and isinstance(writer_of(node), Loop | Clause)):
            pending += _inputs(node, frame, follow_graph)
    return list(dict.fromkeys(node for node, _ in found))


def _is_binding(node: Node) -> bool:
    return isinstance(node, Parameter) or (isinstance(node, Target) and node.written)


def _is_free(node: Node, frame: Frame | None) -> bool:
    value: Value = (variables.bound_value if _is_binding(node) else evaluate.value_of)(node, frame)
    return tensors.most_attached(tensors.contents(value)).graph is Graph.FREE


def _inputs(node: Node, frame: Frame | None, into_calls: bool) -> Iterator[_Step]:
    if isinstance(node, Parameter):
        if frame and frame.call and frame.callee.function is node.scope:
            named = node.kind in ("positional", "keyword")
            passed = [parameters.argument_for(node, frame.callee, frame.call)] if named else []
            yield from ((a, frame.caller) for a in filter(None, passed or frame.call.arguments))
    elif _is_binding(node):
        yield from ((source, frame) for source in _written_from(node))
    elif isinstance(node, Call) and into_calls and (entered := _entered(node, frame)):
        for inner in entered:
            yield from ((result, inner) for result in returned_values(inner.callee.function))
    else:
        yield from ((source, frame) for source in _read_from(node))


def _entered(call: Call, frame: Frame | None) -> list[Frame]:
    callees = [c for c in calls.callees(call, frame) if c.function.name != "__init__"]
    is_opaque = call.name == "apply"  # autograd ties the result to the inputs, whatever the code
    return [] if is_opaque else [f for c in callees if (f := calls.enter(c, call, frame))]


def _written_from(target: Node) -> list[Node]:
    if source := assigned_value(target):
        return [source]
    match writer_of(target):
        case Update(value=value):
            return [value, *_read_from(target)]
        case Assign(value=Node() as value) | Loop(source=value) | Clause(iterable=value):
            return [value]
    return []


def _read_from(node: Node) -> list[Node]:
    match node:
        case Name():
            added = filter(None, map(stores.addition_to, flow.variable_reads(node)))
            bindings = [b for b in flow.definitions(node) if _is_binding(b)]
            return [*bindings, *(store.value for store in added if store.node.scope is node.scope)]
        case Attribute():
            return [*flow.attribute_definitions(node).bindings, node.value]
        case Subscript():
            return [node.value]
        case Call():
            return [*([node.receiver] if node.receiver else []), *tensors.operands_of(node)]
        case Choice():
            return node.options
        case Comprehension():
            return [node.element]
        case Function():
            return []
    return node.children()
