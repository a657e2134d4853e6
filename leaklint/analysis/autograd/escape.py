"""Follows a value's graph forwards, to learn whether a backward pass needs it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from leaklint.analysis.core import stores
from leaklint.analysis.core.answers import Gap
from leaklint.analysis.core.queries import current
from leaklint.analysis.dataflow import holders, places, walk
from leaklint.analysis.dataflow.edges import SAME_OBJECT, Edge, Kind
from leaklint.analysis.dataflow.value_flow import ACROSS_PROJECT
from leaklint.analysis.infer import calls, expressions, imports, libraries
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Clause,
    Constant,
    Display,
    Jump,
    Loop,
    Node,
    Operation,
    Pair,
    Parameter,
    Slice,
    Starred,
    Subscript,
)
from leaklint.facts.syntax import call_of
from leaklint.models import python, torch

#: Before a graph is cut, it is followed through this many functions.
_MAX_FUNCTIONS = 40
_READERS = python.PLAIN_RESULTS | torch.PLAIN_FUNCTIONS | torch.VALUE_READERS | torch.FACTORIES
_SAME_CONTAINER = SAME_OBJECT | {Kind.PACKED, Kind.UNPACKED}


@dataclass
class GraphUses:
    #: The calls that backpropagate through it, or the returns after which a framework does.
    backward: list[Node] = field(default_factory=list)
    #: Whether it reaches code that is not known, which might backpropagate.
    escapes: bool = False
    #: Whether some use tells it from a detached twin, as `.grad` and `is` do.
    is_inspected: bool = False
    #: Whether its value is ever looked at.
    is_observed: bool = False

    @property
    def is_needed(self) -> bool:
        return bool(self.backward) or self.is_inspected


def uses_of(starts: Iterable[Node]) -> GraphUses:
    """Follow expressions, or the targets that hold them, far enough to judge a finding."""
    return _Tracer(is_strict=False).run([*starts], walk.MAX_DISTANCE)


def uses_before_cutting(starts: Iterable[Node]) -> GraphUses:
    """Follow them far enough to offer a fix: through aliases, and trusting no unread code."""
    return _Tracer(is_strict=True).run([*starts], _MAX_FUNCTIONS)


def is_backward(call: Call) -> bool:
    if call.name in current().models.backward_methods:
        return True
    return call.name == "grad" and imports.foreign_name(call.func) == torch.GRAD


class _Tracer:
    def __init__(self, is_strict: bool) -> None:
        self._is_strict, self._uses = is_strict, GraphUses()
        #: The functions that return the graph to all of their callers. One that has it only as an
        #: argument returns it to that call alone, so its returns wait until that changes.
        self._open: set[Node] = set()
        self._waiting: dict[Node, list[Node]] = {}
        self._visited: set[Node] = set()
        self._sources: dict[Node, list[Node]] = {}

    def run(self, starts: list[Node], limit: int) -> GraphUses:
        self._open.update(start.scope for start in starts)
        reached = walk.distances(starts, self._following, limit)
        self._uses.escapes |= self._uses.is_inspected and self._is_strict
        self._uses.escapes |= not walk.is_complete(reached, limit)
        return self._uses

    def _following(self, node: Node) -> Iterator[Node]:
        self._visited.add(node.scope)
        if self._is_strict and len(self._visited) > _MAX_FUNCTIONS:
            self._uses.escapes = True
            return
        for other in self._steps(node):
            yield other
            is_argument = isinstance(other, Parameter) and isinstance(node.parent, Call)
            if other.scope is not node.scope and not is_argument:
                self._open.add(other.scope)
                for returned in self._waiting.pop(other.scope, ()):
                    yield from self._following(returned)

    def _steps(self, node: Node) -> Iterator[Node]:
        parent, uses = node.parent, self._uses
        if isinstance(parent, Call):
            yield from self._through_call(node, parent) if node is not parent.func else ()
            return
        if isinstance(parent, Jump) and parent.kind == "return":
            uses.backward += [parent] if node.scope.name in current().models.loss_methods else []
            if node.scope not in self._open:
                self._waiting.setdefault(node.scope, []).append(node)
                return
        for edge in ACROSS_PROJECT.successors(node):
            if isinstance(edge, Gap):
                uses.escapes |= not isinstance(parent, Subscript | Slice | Pair)  # as a key
            elif edge.kind is Kind.MEMBER and isinstance(edge.node, Attribute):
                yield from self._through_attribute(edge.node)
            elif edge.kind is Kind.STORED:
                yield from self._readers(edge.node)
            elif edge.kind is Kind.OBSERVED or _is_comparison(edge.node):
                uses.is_observed = True
                uses.is_inspected |= _compares_identity(edge.node)
            elif getattr(edge.node, "name", "") != "data" or edge.kind is not Kind.MERGED:
                yield edge.node
                yield from self._aliases(edge.node) if edge.kind is Kind.MERGED else ()

    def _readers(self, container: Node) -> list[Node]:
        holder = holders.holder_of(container)
        self._uses.escapes |= holder is None
        return [*(places.reads(holder.place) if holder else ()), *self._aliases(container)]

    def _aliases(self, changed: Node) -> list[Node]:
        """Return what else may be an object that is changed in place."""

        def sources(node: Node) -> list[Node]:
            if node not in self._sources:
                edges = [*ACROSS_PROJECT.predecessors(node)]
                self._uses.escapes |= any(isinstance(edge, Gap) for edge in edges)
                self._sources[node] = walk.along(iter(edges), _SAME_CONTAINER)
            return self._sources[node]

        return walk.reachable([changed], sources) if self._is_strict else []

    def _through_attribute(self, attribute: Attribute) -> Iterable[Node]:
        name, call, uses = attribute.name, call_of(attribute), self._uses
        uses.is_inspected |= name in torch.GRAPH_INSPECTORS | {"requires_grad_", "detach_"}
        if name == "backward":
            uses.backward.append(call or attribute)
            return ()
        plain = torch.GRAPH_FREE | torch.PLAIN_METHODS if call else torch.PLAIN_ATTRIBUTES
        if name in plain or (not call and name in ("data", "grad", "clear")):
            uses.is_observed = True
            return ()
        if call and self._is_strict and not calls.callees(call):
            is_known = name in python.CONTAINER_METHODS | python.ELEMENT_METHODS
            uses.escapes |= not (is_known or libraries.is_tensor_method(name))
        return () if attribute.written else (call or attribute,)

    def _through_call(self, argument: Node, call: Call) -> Iterator[Node]:
        name, uses = imports.foreign_name(call.func), self._uses
        if is_backward(call) or any(getattr(a, "name", "") == "backward" for a in call.arguments):
            uses.backward.append(call)
        elif name == "builtins.zip" and (column := _column(argument, call)):
            yield column
        elif bound := [*ACROSS_PROJECT.links.bound_by(argument, call)]:
            self._open.update(parameter.scope for parameter in bound)
            yield from bound
        elif name and _only_reads(call, name):
            uses.is_observed = True
            uses.is_inspected |= name in ("builtins.id", "builtins.hash")
        elif name:
            uses.escapes |= not name.startswith(("torch.", "builtins.", *python.HARMLESS))
            uses.escapes |= (
                self._is_strict and call.statement is call and name not in python.LOGGERS
            )
            yield call
        elif calls.callees(call) or (self._is_strict and ACROSS_PROJECT.builds_a_record(call)):
            yield from (e.node for e in ACROSS_PROJECT.successors(argument) if isinstance(e, Edge))
            yield call
        elif call.receiver and stores.addition_to(call.receiver):
            yield from (*self._readers(call.receiver), call)
        elif call.name in python.LOGGING_METHODS:
            uses.is_observed = True
            uses.escapes |= self._is_strict and calls.is_unresolved(call)
        else:
            is_computed = call.name in torch.DIFFERENTIABLE | current().models.graph_passers
            may_keep_it = self._is_strict or call.statement is call
            uses.escapes |= may_keep_it and not is_computed and calls.is_unresolved(call)
            yield call
            if call.receiver and (torch.is_in_place(call.name) or call.name == "update"):
                yield from (call.receiver, *self._aliases(call.receiver))


def _only_reads(call: Call, name: str) -> bool:
    """Tell whether a library's function gives nothing of its arguments' graphs."""
    is_plain = name.partition(".")[0] in python.PLAIN_PACKAGES and name != python.PRODUCT
    return is_plain or name in _READERS or call.name in torch.GRAPH_FREE


def _compares_identity(node: Node) -> bool:
    is_test = isinstance(node, Operation) and node.operator in ("is", "is not")
    return is_test and not any(isinstance(operand, Constant) for operand in node.children())


def _is_comparison(node: Node) -> bool:
    return (
        isinstance(node, Operation)
        and expressions.is_comparison(node.operator)
        and node.operator != "|"
    )


def _column(argument: Node, zipped: Call) -> Node | None:
    """Return the `b` of `for a, b in zip(first, argument)`."""
    loop, given = zipped.parent, zipped.positional
    target = loop.target if isinstance(loop, Loop | Clause) else None
    if not isinstance(target, Display) or len(target.items) != len(given) or argument not in given:
        return None
    is_spread = any(isinstance(part, Starred) for part in (*given, *target.items))
    return None if is_spread else target.items[given.index(argument)]
