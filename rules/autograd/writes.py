"""Writes that may take in their own earlier result, however they are spelled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from leaklint.analysis import (
    callers,
    calls,
    classes,
    flow,
    grad_mode,
    history,
    parameters,
    retention,
    stores,
    tensors,
)
from leaklint.analysis.core.values import Frame
from leaklint.analysis.infer.callers import CallSite
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Call,
    Constant,
    Function,
    Module,
    Name,
    Node,
    Operation,
    Scope,
    Subscript,
    Target,
    Update,
)
from leaklint.facts.syntax import (
    assigned_value,
    constant,
    describe,
    is_read,
    method_call_on,
    same_expression,
    writer_of,
)
from leaklint.models import python, torch

_SETTERS = ("register_buffer", "setattr")


@dataclass(frozen=True)
class Write:
    node: Assign | Update | Call
    target: Target
    #: What a helper that is called here adds to the target, in place.
    passed: tuple[Node, ...] = ()

    @property
    def operands(self) -> list[Node]:
        if self.passed:
            return [*self.passed]
        if isinstance(self.node, Call) and self.node.name in _SETTERS:
            return self.node.positional[2 - bool(self.node.receiver) :][:1]
        if isinstance(self.node, Call):
            steps = (call for call in self.node.find(Call) if call.name in torch.ACCUMULATORS)
            return [operand for call in steps for operand in tensors.operands_of(call)]
        return [value] if (value := assigned_value(self.target) or self.node.value) else []

    def is_in_place(self, frame: Frame | None) -> bool:
        """Whether the old graph is kept as a matter of course, whatever is written."""
        target = self.target
        if not isinstance(self.node, Assign):
            return True
        return isinstance(target, Subscript) and tensors.is_tensor(target.value, frame)


def within(scope: Scope) -> Iterator[Write]:
    """The writes that, by their form, may take in their own earlier result."""
    named: list[Target] = [*scope.find(Name), *scope.find(Attribute), *scope.find(Subscript)]
    targets = (target for target in named if target.written)
    setters = filter(scope.contains, scope.module.calls_named(*torch.ACCUMULATORS, *_SETTERS))
    for node in sorted([*targets, *setters], key=lambda n: n.id):
        write = _as_write(node)
        if write is None or getattr(write.target, "name", "") in ("grad", "data"):
            continue
        is_plain = all(tensors.cuts_graph(o) or isinstance(o, Constant) for o in write.operands)
        if not is_plain and retention.may_outlive(write.target) and _may_take_in_itself(write):
            yield write


def through_helpers(module: Module) -> Iterator[Write]:
    """`blend(self.mean, new)`, where `blend` does `old.lerp_(new, 0.1)`."""
    for step in module.calls_named(*torch.ACCUMULATORS):
        inner, helper = _as_write(step), step.scope
        if not inner or not isinstance(inner.target, Name) or not isinstance(helper, Function):
            continue
        old = next((p for p in helper.parameters if p.name == inner.target.name), None)
        if old is None or grad_mode.as_written(step) is grad_mode.OFF:
            continue
        for site in callers.calls_of(helper):
            target = parameters.argument_for(old, site.callee, site.call)
            if (
                site.call.module is module
                and isinstance(target, Attribute)
                and target.name != "data"
            ):
                yield from _passed_to(inner, site, target)


def _passed_to(inner: Write, site: CallSite, target: Attribute) -> Iterator[Write]:
    frame = calls.enter(site.callee, site.call, None)
    sources = [s for operand in inner.operands for s in history.graph_sources(operand, frame)]
    if passed := tuple(a for a in site.call.arguments if a is not target and a in sources):
        yield Write(site.call, target, passed)


def _set_by_name(call: Call) -> Write | None:
    """`setattr(self, "mean", 0.9 * self.mean + new)`. Its read of the old value stands for it."""
    given = [*filter(None, [call.receiver]), *call.positional]
    if len(given) < 3:
        return None
    owner, name, value = given[:3]
    if tensors.cuts_graph(value):
        return None
    sources = (
        s for s in history.local_sources(value) if isinstance(s, Attribute) and not s.written
    )
    reads = (s for s in sources if not tensors.cuts_graph(method_call_on(s) or s.parent or s))
    old = (r for r in reads if r.name == constant(name) and same_expression(r.value, owner))
    return next((Write(call, read) for read in old), None)


def _as_write(node: Node) -> Write | None:
    if isinstance(node, Call) and node.name in _SETTERS:
        return _set_by_name(node) if node.scope.name not in python.CONSTRUCTORS else None
    if isinstance(node, Call) and node.name in torch.ACCUMULATORS and node.statement is node:
        target = node.receiver
        while isinstance(target, Call) and torch.is_in_place(target.name):
            target = target.receiver
        return Write(node, target) if isinstance(target, Target) else None
    if isinstance(node, Target) and node.written and not stores.is_bulk_addition(node):
        writer = writer_of(node)
        return Write(writer, node) if isinstance(writer, Assign | Update) else None
    return None


def _may_take_in_itself(write: Write) -> bool:
    target = write.target
    if not isinstance(write.node, Assign):
        return True
    value = write.operands[0]
    if isinstance(value, Call) and not value.receiver and value.name in ("max", "min"):
        return False  # it picks one of them, and ties none to another
    if isinstance(target, Name):
        is_shared = target.module.owners[target] is not target.scope
        return is_shared or flow.is_carried(target)
    if isinstance(target, Subscript):
        return not isinstance(constant(target.index), str) or mentions(
            write.operands[0], target.value
        )
    sources = history.local_sources(write.operands[0])
    is_read_here = any(s is not target and describe(s) == describe(target) for s in sources)
    # Or by a method that it calls.
    calls_own = any(
        isinstance(s, Call) and s.receiver and classes.class_of_self(s.receiver) for s in sources
    )
    return is_read_here or (calls_own and any(map(is_read, target.module.attributes[target.name])))


def is_sum(write: Write) -> bool:
    node, target = write.node, write.target
    if isinstance(node, Update):
        return node.operator in "+-" and not mentions(node.value, target)
    if isinstance(node, Call):
        return node.name == "add_" and node.receiver is target
    value = write.operands[0]
    if not isinstance(value, Operation) or value.operator != "+":
        return False
    whole = target.value if isinstance(target, Subscript) else target
    old = [operand for operand in value.operands if mentions(operand, whole)]
    return len(old) == 1 and describe(old[0]).startswith(describe(whole))


def added_by(write: Write) -> tuple[Node, ...]:
    """Of `total = total + loss`, only `loss`."""
    if not isinstance(write.node, Assign) or not is_sum(write):
        return tuple(write.operands)
    whole = write.target.value if isinstance(write.target, Subscript) else write.target
    return tuple(term for term in write.operands[0].children() if not mentions(term, whole))


def mentions(value: Node, target: Node) -> bool:
    return any(same_expression(node, target) for node in value.find(type(target)))
