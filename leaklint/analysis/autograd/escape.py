"""What becomes of a value's graph: whether a later `backward()` needs it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from leaklint.analysis.core import flow, stores
from leaklint.analysis.core.queries import is_exhausted, query
from leaklint.analysis.dataflow import holders, places
from leaklint.analysis.infer import callers, calls, evaluate, imports, parameters, tensors
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Call,
    Choice,
    Clause,
    Comprehension,
    Display,
    Function,
    Jump,
    Loop,
    Module,
    Name,
    Node,
    Operation,
    Pair,
    Starred,
    Subscript,
    Target,
    Update,
    Yield,
)
from leaklint.facts.syntax import call_of, is_read
from leaklint.models import python, torch

_MAX_NODES = 800


@dataclass
class Fate:
    #: The calls that backpropagate through it, or the returns after which a framework does.
    backward: list[Node] = field(default_factory=list)
    #: Whether it reaches code that is not known, which might.
    escapes: bool = False
    #: Whether it is used in a way that tells it from a detached twin: `.grad`, say, or `is`.
    is_inspected: bool = False


@query(unknown=Fate(escapes=True))
def fate_of(starts: tuple[Node, ...]) -> Fate:
    """Follow expressions, or the targets that hold them, forwards."""
    return trace(starts, Tracer())


def trace(starts: tuple[Node, ...], tracer: Tracer) -> Fate:
    pending, seen = list(starts), set()
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if len(seen) > _MAX_NODES or is_exhausted():
                tracer.fate.escapes = True
                break
            pending += tracer.next_from(node)
    return tracer.fate


def is_backward(call: Call) -> bool:
    if call.name in torch.BACKWARD_METHODS:
        return True
    return call.name == "grad" and evaluate.foreign_name(call.func) == torch.GRAD


class Tracer:
    def __init__(self) -> None:
        self.fate = Fate()

    def next_from(self, node: Node) -> Iterable[Node]:
        if isinstance(node, Target) and node.written:
            return self._readers(node)
        match parent := node.parent:
            case Attribute():
                return self._through_attribute(parent)
            case Call() if node is not parent.func:
                return self._through_call(node, parent)
            case Operation():
                return () if tensors.is_comparison(parent.operator) else (parent,)
            case Subscript():
                return (parent,) if parent.value is node and is_read(parent) else ()
            case Choice():
                return () if parent.test is node else (parent,)
            case Display() | Pair() | Starred() | Comprehension():
                return (parent,)
            case Assign():
                return (parent, *(leaf for target in parent.targets for leaf in _leaves(target)))
            case Update():
                return (parent.target,)
            case Loop(target=Node() as target) | Clause(target=target):
                return _leaves(target)
            case Jump(kind="return") | Yield():
                return self._callers(parent)
        return ()

    def _readers(self, target: Node) -> Iterable[Node]:
        if isinstance(target, Name):
            self.fate.escapes |= _is_exported(target)
            return flow.uses(target)
        return self._holder_readers(target.value if isinstance(target, Subscript) else target)

    def _holder_readers(self, container: Node) -> Iterable[Node]:
        holder = holders.holder_of(container)
        if holder is None:
            self.fate.escapes = True
            return ()
        return places.reads(holder.place)

    def _through_attribute(self, attribute: Attribute) -> Iterable[Node]:
        call = call_of(attribute)
        if attribute.name == "backward":
            self.fate.backward.append(call or attribute)
            return ()
        if call is None:
            is_cut = attribute.name in torch.PLAIN_ATTRIBUTES or attribute.name in ("data", "grad")
            return () if is_cut or attribute.written else (attribute,)
        return () if call.name in torch.GRAPH_FREE or call.name in torch.PLAIN_METHODS else (call,)

    def _through_call(self, argument: Node, call: Call) -> Iterator[Node]:
        name = evaluate.foreign_name(call.func)
        if is_backward(call) or any(getattr(a, "name", "") == "backward" for a in call.arguments):
            self.fate.backward.append(call)
        elif name == "builtins.zip" and (column := _column(argument, call)):
            yield from _leaves(column)
        elif name:
            is_plain = (
                name in python.PLAIN_RESULTS or name.partition(".")[0] in python.PLAIN_PACKAGES
            )
            if not is_plain and name not in torch.FACTORIES and call.name not in torch.GRAPH_FREE:
                self.fate.escapes |= not name.startswith(("torch.", "builtins.", *python.HARMLESS))
                yield call
        elif callees := calls.callees(call):
            for callee in callees:
                parameter = parameters.parameter_for(argument, callee, call)
                yield from flow.uses(parameter) if parameter else ()
            yield call
        elif call.receiver and stores.addition_to(call.receiver):
            yield from self._holder_readers(call.receiver)
        elif call.name not in python.LOGGING_METHODS:
            is_operation = call.name in torch.DIFFERENTIABLE or call.name == "scale"
            self.fate.escapes |= (
                call.statement is call and not is_operation and calls.is_unresolved(call)
            )
            yield from (
                (call, call.receiver) if call.receiver and torch.is_in_place(call.name) else (call,)
            )

    def _callers(self, exit: Node) -> Iterable[Node]:
        function = exit.scope
        if not isinstance(function, Function):
            return ()
        sites = [site.call for site in callers.calls_of(function)]
        if function.name in torch.LOSS_METHODS:
            self.fate.backward.append(exit)
        is_public = not function.name.startswith("_") or function.name == "__call__"
        self.fate.escapes |= not sites or (is_public and imports.is_library(function.module))
        return [*sites, *callers.possible_calls_of(function)]


def _column(argument: Node, zipped: Call) -> Node | None:
    """The `b` of `for a, b in zip(first, argument)`."""
    loop, given = zipped.parent, zipped.positional
    target = loop.target if isinstance(loop, Loop | Clause) else None
    if not isinstance(target, Display) or len(target.items) != len(given) or argument not in given:
        return None
    is_spread = any(isinstance(part, Starred) for part in (*given, *target.items))
    return None if is_spread else target.items[given.index(argument)]


def _is_exported(target: Name) -> bool:
    """Whether other modules may read this variable."""
    return isinstance(target.module.owners[target], Module) and "." in target.module.name


def _leaves(target: Node) -> list[Node]:
    if isinstance(target, Display | Starred):
        return [leaf for child in target.children() for leaf in _leaves(child)]
    return [target]
