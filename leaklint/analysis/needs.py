"""Whether anything needs a value's graph, asked strictly enough to cut the graph on the answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from leaklint.analysis import (
    callers,
    calls,
    classes,
    evaluate,
    fate,
    grad_mode,
    holders,
    parameters,
    releases,
    repetition,
    stores,
)
from leaklint.analysis.fate import Fate, Tracer
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Constant,
    Function,
    Module,
    Name,
    Node,
    Operation,
    Parameter,
    Update,
)
from leaklint.frameworks import python, torch


def need_of(starts: Iterable[Node]) -> Fate:
    """As `fate.fate_of`, but whatever cannot be followed counts as an escape."""
    need = fate.trace(tuple(starts), StrictTracer())
    need.escapes |= need.is_inspected
    return need


def _is_told_by_identity(node: Node) -> bool:
    parent = node.parent
    if isinstance(parent, Operation) and parent.operator in ("is", "is not"):
        return not any(isinstance(operand, Constant) for operand in parent.operands)
    return isinstance(parent, Call) and evaluate.foreign_name(parent.func) == "builtins.id"


class StrictTracer(Tracer):
    def __init__(self) -> None:
        super().__init__()
        #: Functions may hand a container round in a circle.
        self._handed_in: set[holders.Place] = set()

    def next_from(self, node: Node) -> Iterable[Node]:
        is_computed_with = isinstance(node.parent, Operation | Update)
        if is_computed_with and grad_mode.as_written(node) is grad_mode.OFF:
            return ()
        if _is_told_by_identity(node):
            self.fate.is_inspected = True
        if isinstance(node.parent, Parameter):  # a default
            self.fate.escapes = True
        return super().next_from(node)

    def _readers(self, target: Node) -> Iterable[Node]:
        own = list(super()._readers(target))
        if isinstance(target, Name) and isinstance(target.module.owners[target], Module):
            own += [n for n in self._holder_readers(target) if n.module is not target.module]
        return own

    def _holder_readers(self, container: Node) -> Iterable[Node]:
        holder, found = holders.holder_of(container), list(super()._holder_readers(container))
        if holder is None:
            return found
        owner, name = holder.place.owner, holder.place.name
        if not isinstance(owner, Function):
            self.fate.escapes |= repetition.is_library(owner.module) and not name.startswith("_")
            self.fate.escapes |= not releases.are_all_mentions_known(holder.place)
            self.fate.escapes |= bool(releases.reads_by_name(holder.place))
        elif holder.is_parameter and holder.place not in self._handed_in:
            self._handed_in.add(holder.place)
            found += self._callers_containers(owner, name)
        return found

    def _callers_containers(self, function: Function, name: str) -> Iterator[Node]:
        parameter = next(p for p in function.parameters if p.name == name)
        sites = callers.calls_of(function)
        self.fate.escapes |= not sites or repetition.is_library(function.module)
        for site in sites:
            given = parameters.argument_for(parameter, site.callee, site.call)
            if given and given.scope is not function:
                yield from self._holder_readers(given)

    def _callers(self, exit: Node) -> Iterable[Node]:
        function = exit.scope
        if isinstance(function, Function) and classes.method_kind(function) == "property":
            self.fate.escapes |= repetition.is_library(function.module)
            return callers.mentions(function)
        if isinstance(function, Function):
            self.fate.escapes |= callers.may_be_called_unnamed(function)
        return super()._callers(exit)

    def _through_attribute(self, attribute: Attribute) -> Iterable[Node]:
        self.fate.is_inspected |= attribute.name in torch.GRAPH_INSPECTORS
        return super()._through_attribute(attribute)

    def _through_call(self, argument: Node, call: Call) -> Iterator[Node]:
        if callees := calls.callees(call):
            taken = (parameters.parameter_for(argument, callee, call) for callee in callees)
            self.fate.escapes |= None in taken
        elif name := evaluate.foreign_name(call.func):
            self.fate.escapes |= name in ("builtins.setattr", "builtins.map") or name.startswith(
                ("torch.autograd.", "torch.func.", "heapq.")
            )
        elif call.name not in python.LOGGING_METHODS and call.name not in torch.DIFFERENTIABLE:
            is_stored = call.receiver is not None and stores.addition_to(call.receiver)
            self.fate.escapes |= not is_stored and calls.is_unresolved(call)
        return super()._through_call(argument, call)
