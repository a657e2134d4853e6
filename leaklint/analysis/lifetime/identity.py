"""Whether an expression gives the same object on every iteration."""

from __future__ import annotations

from enum import IntEnum

from leaklint.analysis.core import flow
from leaklint.analysis.core.merges import Contents, Merge
from leaklint.analysis.core.queries import current, query
from leaklint.analysis.core.values import (
    ClassObject,
    Frame,
    atoms,
)
from leaklint.analysis.dataflow import holders, walk
from leaklint.analysis.dataflow.edges import Kind
from leaklint.analysis.dataflow.value_flow import (
    WITHIN_FUNCTION,
    is_binding,
)
from leaklint.analysis.dataflow.walk import Vertex
from leaklint.analysis.infer import callers, classes, evaluate, parameters
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.analysis.provenance import history
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Choice,
    Clause,
    Constant,
    Function,
    Loop,
    Name,
    Node,
    Parameter,
    Starred,
    Subscript,
    Update,
)
from leaklint.facts.syntax import loop_header, writer_of
from leaklint.models import python, torch


class Identity(IntEnum):
    SAME = 0
    #: Another existing object each time, such as the loop's own variable.
    VARIES = 1
    #: Built anew in each iteration.
    FRESH = 2


def identity_of(node: Node, turn: Turn) -> Identity:
    return _identity(node, turn.frame, turn)


@query(unknown=Identity.VARIES, on_cycle=Identity.SAME)
def _identity(node: Node, frame: Frame | None, turn: Turn) -> Identity:
    match node:
        case Contents():
            return Identity.SAME
        case Name(written=False) | Choice() | Merge():
            sources = walk.along(WITHIN_FUNCTION.predecessors(node, frame), {Kind.VARIABLE})
            of = _identity if isinstance(node, Choice) else _of_binding
            return max((of(*source, turn) for source in sources), default=Identity.SAME)
        case Name() | Parameter():
            return _of_binding(node, frame, turn)
        case Attribute():
            own = flow.attribute_definitions(node).bindings
            rebound = [b for b in own if _is_in_turn(b, turn) and not holders.is_lazy(b)]
            return Identity.FRESH if rebound else _identity(node.value, frame, turn)
        case Subscript():
            return _part_of(node.value, [node.index], frame, turn)
        case Call(receiver=Node() as owner) if node.name in torch.PART_GETTERS:
            if node.name == "get" and not node.arguments:  # a context variable, or a queue
                return Identity.VARIES
            return _part_of(owner, node.arguments, frame, turn)
        case Call(arguments=[owner, *keys]) if evaluate.foreign_name(node.func) in python.VIEWERS:
            return _part_of(owner, keys, frame, turn)
    return Identity.FRESH


def _part_of(owner: Node, keys: list[Node], frame: Frame | None, turn: Turn) -> Identity:
    whole = _identity(owner, frame, turn)
    varies = whole is Identity.SAME and any(changes(key, turn, frame) for key in keys)
    return Identity.VARIES if varies else whole


def _of_binding(binding: Node, frame: Frame | None, turn: Turn) -> Identity:
    if isinstance(binding, Merge):
        return _identity(binding, frame, turn)
    if isinstance(binding, Parameter):
        if passed := _argument(binding, frame):
            return _identity(*passed, turn)
        is_input = binding.scope is turn.driver and not _is_receiver(binding)
        return Identity.VARIES if is_input else Identity.SAME
    if not _is_in_turn(binding, turn) or holders.is_lazy(binding):
        return Identity.SAME
    writer = writer_of(binding)
    if isinstance(writer, Loop | Clause) and turn.driver in (writer, writer.parent):
        return Identity.VARIES
    sources = walk.along(
        WITHIN_FUNCTION.predecessors(binding, frame), {Kind.VARIABLE, Kind.UNPACKED}
    )
    if not sources or isinstance(writer, Update):
        return Identity.FRESH
    return (_of_binding if is_binding(sources[0][0]) else _identity)(*sources[0], turn)


def _is_receiver(parameter: Parameter) -> bool:
    """`self`, or the module that a hook is given."""
    function = parameter.scope
    assert isinstance(function, Function)
    own = parameters.receiver_parameter(function)
    others = [other for other in function.parameters if other is not own]
    is_hooked = callers.registered_as(function) in torch.FORWARD_HOOKS
    return parameter is own or (is_hooked and parameter is others[0])


def _argument(parameter: Parameter, frame: Frame | None) -> Vertex | None:
    """What the frame's call passes for it, other than by default."""
    passed = walk.along(WITHIN_FUNCTION.predecessors(parameter, frame), {Kind.ARGUMENT})
    written = (v for v in passed if v[0] is not parameter.default and not isinstance(v[0], Starred))
    return next(written, None)


def _is_in_turn(node: Node, turn: Turn) -> bool:
    frame = turn.frame
    while frame is not None:
        if frame.callee.function is node.scope:
            return True
        frame = frame.caller
    return turn.driver.contains(node)


def changes(key: Node, turn: Turn, frame: Frame | None) -> bool:
    """Whether a key may be new on every iteration: it comes from the loop's variable, or a counter."""
    if is_ever_new(key):
        return True
    target = loop_header(turn.loop)[1] if turn.loop else None
    for source in history.key_sources(key):
        is_taken = isinstance(source, Call) and source.name in ("pop", "popleft")
        if is_taken or (target and target.contains(source)):
            return True
        if isinstance(source, Parameter):
            if passed := _argument(source, frame):
                if not _is_receiver(source) and changes(passed[0], turn, passed[1]):
                    return True
            elif source.scope is turn.driver and (
                turn.is_request or source.name in current().models.step_counters
            ):
                return True
    return False


def is_ever_new(key: Node) -> bool:
    """Whether a key differs every time: an object's identity, a count, a time, a random id."""
    for source in history.local_sources(key, through_loops=False):
        if isinstance(source, Call) and source.name in python.EVER_NEW_KEYS:
            return True
        if (
            isinstance(source, Name)
            and source.parent is key.parent
            and classes.class_of_self(source)
        ):
            return True
        if isinstance(source, Name | Attribute) and _is_counter(source):
            return True
    return False


def _is_counter(node: Name | Attribute) -> bool:
    module = node.module
    named = (
        module.attributes[node.name] if isinstance(node, Attribute) else flow.variable_reads(node)
    )
    return any(
        isinstance(n.parent, Update) and n.written and n.parent.operator == "+" for n in named
    )


def is_fixed_key(key: Node, frame: Frame | None = None) -> bool:
    """Whether a key has few values: it is written out, or is a class or its name."""
    if isinstance(key, Attribute) and key.name in ("__name__", "__qualname__"):
        return True
    return isinstance(key, Constant) or bool(atoms(evaluate.value_of(key, frame), ClassObject))
