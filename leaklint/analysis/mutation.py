"""Whether a tensor's storage is changed in place, which a copy of it would not see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from leaklint.analysis import calls, certainty, classes, evaluate, fate, flow, stores
from leaklint.analysis.needs import StrictTracer
from leaklint.analysis.producers import Made
from leaklint.analysis.values import Container, ForeignObject, Frame, atoms
from leaklint.facts.nodes import Attribute, Call, Name, Node, Operation, Subscript, Update
from leaklint.facts.syntax import call_of, loops_around, method_call_on
from leaklint.frameworks import torch

_MAX_SHARERS = 40


def copy_caveat(value: Node, frame: Frame | None) -> str | None:
    """How storing a copy of this value may change results, if code that is not read gets at it."""
    return (
        "the copy does not see what code that was not read writes to the original"
        if _trace_original(value, frame).fate.escapes
        else None
    )


def would_copy_differ(value: Node, frame: Frame | None) -> bool:
    """Whether the value or what it is cut from is seen to be written, and the other to be read."""
    original = _trace_original(value, frame)
    if original.writes:
        return True
    stored = _Storage()
    fate.trace((value,), stored)
    return bool(stored.writes) and original.is_read


def is_changed(node: Node) -> bool:
    """Whether an expression's value is seen to be written in place, by any name."""
    storage = _Storage()
    fate.trace((node,), storage)
    return bool(storage.writes)


def is_added_to(name: Name) -> bool:
    return any(map(stores.addition_to, flow.variable_reads(name)))


def _trace_original(value: Node, frame: Frame | None) -> _Storage:
    sharers: dict[Node, None] = {}
    pending: list[Made] = [(value, frame)]
    for node, where in pending:
        if node not in sharers and len(sharers) < _MAX_SHARERS:
            sharers[node] = None
            pending += _shared_with(node, where)
    storage = _Storage(value, sharers)
    storage.fate.escapes = len(sharers) == _MAX_SHARERS or any(map(_is_held_elsewhere, sharers))
    fate.trace(tuple(sharers), storage)
    storage.writes = [w for w in storage.writes if not _is_before(w, value, sharers)]
    return storage


def _shared_with(node: Node, frame: Frame | None) -> list[Made]:
    """The expressions and bindings from which a value may have its storage."""
    if isinstance(node, Name) and not node.written:
        return [(binding, frame) for binding in flow.definitions(node)]
    if node in node.module.owners:
        return certainty.given_to(node, frame)
    if isinstance(node, Subscript | Attribute):
        return [] if classes.class_of_self(node.value) else [(node.value, frame)]
    if isinstance(node, Call) and (node.name in torch.MAY_SHARE or torch.is_in_place(node.name)):
        given = node.arguments[:1] if evaluate.foreign_name(node.func) else [node.receiver]
        return [(operand, frame) for operand in given if operand]
    return certainty.passed_on(node, frame)


def _is_held_elsewhere(node: Node) -> bool:
    return isinstance(node, Attribute) and classes.class_of_self(node.value) is not None


def _is_before(written: Node, value: Node, sharers: Iterable[Node]) -> bool:
    """Whether a write is over, in each turn, by the time that the value is taken."""
    if written.scope is not value.scope or written.id > value.id:
        return False
    while isinstance(written, Subscript | Attribute):
        written = written.value
    bindings = flow.definitions(written) if isinstance(written, Name) else ()
    return bool(bindings) and all(
        b in sharers and b.id <= written.id and loops_around(b) == loops_around(value)
        for b in bindings
    )


class _Storage(StrictTracer):
    """Follows the aliases and views of a tensor, where its base class follows the graph."""

    def __init__(self, end: Node | None = None, path: Iterable[Node] = ()) -> None:
        super().__init__()
        self._end, self._path = end, path
        self.writes: list[Node] = []
        #: Whether anything off the path to the end reads it.
        self.is_read = False

    def next_from(self, node: Node) -> Iterable[Node]:
        if node is self._end:
            return ()
        self.is_read |= node not in self._path
        if _is_written_to(node):
            self.writes.append(node)
        parent = node.parent
        if node in node.module.owners and not isinstance(node, Name):  # a parameter
            return flow.uses(node)
        if isinstance(parent, Operation) or (isinstance(parent, Update) and parent.value is node):
            is_joined = any(atoms(evaluate.value_of(o), Container) for o in parent.children())
            return super().next_from(node) if is_joined else ()
        return super().next_from(node)

    def _through_attribute(self, attribute: Attribute) -> Iterable[Node]:
        call = call_of(attribute)
        if call is None:
            is_other = attribute.name in torch.PLAIN_ATTRIBUTES or attribute.name == "grad"
            return () if is_other or attribute.written else (attribute,)
        return () if call.name in torch.NEVER_SHARE else (call,)

    def _through_call(self, argument: Node, call: Call) -> Iterator[Node]:
        name, layers = evaluate.foreign_name(call.func), _torch_layers(call)
        is_an_operation = call.name in torch.NEVER_SHARE or torch.is_in_place(call.name)
        if fate.is_backward(call):
            return iter(())
        if name.startswith("torch.") or (is_an_operation and not calls.callees(call)):
            return iter((call,) if call.name in torch.MAY_SHARE else ())
        if layers:
            return iter((call,) if {k.name for k in layers} & torch.LAYERS_THAT_MAY_SHARE else ())
        return super()._through_call(argument, call)


def _torch_layers(call: Call) -> list[ForeignObject]:
    made = atoms(evaluate.value_of(call.func), ForeignObject)
    return [] if calls.is_unresolved(call) else [m for m in made if m.name.startswith("torch.nn.")]


def _is_written_to(node: Node) -> bool:
    parent = node.parent
    if isinstance(parent, Subscript) and parent.value is node and parent.written:
        return isinstance(parent.parent, Update) or not _is_container(node)
    if isinstance(parent, Update):
        return parent.target is node and not _is_container(node)
    if call := method_call_on(node):
        return torch.is_in_place(call.name)
    if isinstance(parent, Attribute):
        return parent.name == "data" and isinstance(parent.parent, Update) and parent.written
    if not isinstance(parent, Call) or node is parent.func:
        return False
    if parent.argument(None, "out") is node:
        return True
    is_a_function = bool(evaluate.foreign_name(parent.func))
    made = (call for layer in _torch_layers(parent) for call in _first_layers(layer.site))
    is_in_place = is_a_function and torch.is_in_place(parent.name)
    return node is parent.arguments[0] and (is_in_place or any(map(_is_inplace, (parent, *made))))


def _first_layers(site: Node) -> list[Call]:
    """The calls that build a layer, or the part of a `Sequential` that gets its input."""
    if isinstance(site, Call) and site.name == "Sequential":
        return site.arguments[0].find(Call) if site.arguments else []
    return site.find(Call)


def _is_inplace(call: Call) -> bool:
    given = call.argument(0 if call.name.endswith("ReLU") else None, "inplace")
    return given is not None and getattr(given, "value", True) is not False


def _is_container(node: Node) -> bool:
    value = evaluate.value_of(node)
    return bool(value) and all(isinstance(atom, Container) for atom in value)
