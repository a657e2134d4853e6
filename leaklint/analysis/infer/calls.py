"""What a call runs, and what it gives back."""

from __future__ import annotations

from leaklint.analysis.core.queries import current, query
from leaklint.analysis.core.values import (
    NOTHING,
    PLAIN,
    UNKNOWN,
    Atom,
    Callee,
    ClassObject,
    Container,
    Foreign,
    ForeignObject,
    Frame,
    Graph,
    Instance,
    Package,
    Plain,
    Super,
    Tensor,
    Unknown,
    Value,
    atoms,
    join,
)
from leaklint.analysis.infer import (
    classes,
    containers,
    evaluate,
    foreign,
    members,
    parameters,
    tensors,
    trainable,
)
from leaklint.facts.nodes import Attribute, Call, Function, Jump, Node
from leaklint.facts.syntax import returned_values, yields
from leaklint.models import torch

_MAX_CALL_DEPTH = 6
_MAX_HEIRS = 4


def call_value(call: Call, frame: Frame | None) -> Value:
    if evaluate.is_one_of(call.func, current().hints.detach):
        given = join(evaluate.value_of(argument, frame) for argument in call.arguments[:1])
        return tensors.detached(given or UNKNOWN)
    if call.receiver is None:
        return join(_apply(atom, call, frame) for atom in evaluate.value_of(call.func, frame))
    if call.name in torch.PLAIN_METHODS:
        return PLAIN
    if call.name == "detach":
        return (Tensor(Graph.FREE, call),)
    owners = evaluate.value_of(call.receiver, frame)
    return join(_method_value(owner, call, frame) for owner in owners)


@query(unknown=())
def callees(call: Call, frame: Frame | None = None) -> tuple[Callee, ...]:
    """The functions with known source that a call may run."""
    if call.name == "apply" and call.receiver is not None:
        owners = atoms(evaluate.value_of(call.receiver, frame), ClassObject)
        if found := [forward for owner in owners if (forward := _function_forward(owner))]:
            return tuple(found)
    return callees_of(call.func, call, frame)


def callees_of(function: Node, call: Call, frame: Frame | None) -> tuple[Callee, ...]:
    """What runs when the value of an expression is called."""
    called = evaluate.value_of(function, frame)
    return tuple(filter(None, (_callee(atom, call, frame) for atom in called)))


def is_unresolved(call: Call) -> bool:
    """Whether a call may run something that is not known at all."""
    subject = call.receiver if isinstance(call.func, Attribute) else call.func
    assert subject is not None
    found = evaluate.value_of(subject)
    return not found or any(
        isinstance(atom, Unknown) or (isinstance(atom, ForeignObject) and atom.name == torch.MODULE)
        for atom in found
    )


def enter(callee: Callee, call: Call, caller: Frame | None) -> Frame | None:
    """The frame of a call, unless it is recursive or too deep to follow."""
    frame = caller
    while frame is not None:
        if frame.callee.function is callee.function:
            return None
        frame = frame.caller
    too_deep = caller is not None and caller.depth >= _MAX_CALL_DEPTH
    return None if too_deep else Frame(callee, call, caller)


@query(unknown=UNKNOWN, on_cycle=NOTHING)
def result_of(frame: Frame) -> Value:
    function = frame.callee.function
    if produced := yields(function):

        def read(key: object) -> Value:
            given = [(y, evaluate.value_of(y.value, frame)) for y in produced if y.value]
            return join(containers.iterated(v) if y.delegates else v for y, v in given)

        return (Container("generator", function, frame, read),)
    declared = parameters.annotated(function.returns) if function.returns else UNKNOWN
    results = returned_values(function)
    if not results and not _is_abstract(function):
        return (Plain(None),)
    value = join(evaluate.value_of(result, frame) for result in results)
    return declared if value == UNKNOWN or not results else value


def _is_abstract(function: Function) -> bool:
    body = function.body.statements
    return len(body) <= 2 and not any(s.find(Call) and not isinstance(s, Jump) for s in body)


def _callee(atom: Atom, call: Call, frame: Frame | None) -> Callee | None:
    match atom:
        case Callee():
            return atom
        case ClassObject(definition):
            constructor = classes.method(definition, "__init__")
            return Callee(constructor, Instance(definition, call, frame)) if constructor else None
        case Instance(definition):
            is_module = classes.is_module(definition)
            forward = classes.method(definition, "forward") if is_module else None
            function = forward or classes.method(definition, "__call__")
            return Callee(function, atom) if function else None
    return None


def _function_forward(owner: ClassObject) -> Callee | None:
    if torch.AUTOGRAD_FUNCTION not in classes.foreign_bases(owner.definition):
        return None
    forward = classes.method(owner.definition, "forward")
    takes_context = classes.method(owner.definition, "setup_context") is None
    return Callee(forward, owner if takes_context else None) if forward else None


def _apply(atom: Atom, call: Call, frame: Frame | None) -> Value:
    match atom:
        case Foreign(name):
            return foreign.result(name, call, frame)
        case ClassObject(definition):
            return (Instance(definition, call, frame if frame and frame.depth < 3 else None),)
        case ForeignObject("collections.namedtuple", Call() as declaration):
            return (containers.named_tuple(declaration, call, frame),)
        case Plain(None):
            return NOTHING
    callee = _callee(atom, call, frame)
    if callee is None:
        return trainable.output_of(atom, call, frame) if trainable.is_module(atom) else UNKNOWN
    inner = enter(callee, call, frame)
    if inner is None:
        return NOTHING if frame and frame.depth < _MAX_CALL_DEPTH else UNKNOWN
    value = (
        result_of(inner) if returned_values(callee.function) else _overridden(inner, call, frame)
    )
    if isinstance(atom, Instance) and trainable.is_module(atom) and tensors.is_vague(value):
        return trainable.output_of(atom, call, frame)
    return value


def _overridden(abstract: Frame, call: Call, frame: Frame | None) -> Value:
    """What a method that returns nothing itself gives: what its subclasses' methods do."""
    function, receiver = abstract.callee.function, abstract.callee.receiver
    if not isinstance(receiver, Instance) or receiver.site or not _is_abstract(function):
        return result_of(abstract)
    heirs = [h for h in classes.heirs(receiver.definition) if function.name in h.bindings]
    methods = [(classes.method(heir, function.name), Instance(heir)) for heir in heirs[:_MAX_HEIRS]]
    found = (_apply(Callee(method, heir), call, frame) for method, heir in methods if method)
    return join(found) or result_of(abstract)


def _method_value(owner: Atom, call: Call, frame: Frame | None) -> Value:
    match owner:
        case Container():
            return containers.method_value(owner, call, frame)
        case Plain():
            return NOTHING if owner.value is None else PLAIN
        case ClassObject() if call.name == "apply" and _function_forward(owner):
            return tensors.computed(call, call.arguments, frame)
        case Foreign() | Package() | ClassObject() | Super() | Instance():
            if call.name == "__new__" and isinstance(owner, Super):
                return (Instance(owner.receiver.definition),)
            is_inherited_chaining = call.name in torch.CHAINING_METHODS and trainable.is_module(
                owner
            )
            found = (
                NOTHING if is_inherited_chaining else members.member_value(owner, call.name, call)
            )
            if found and found != UNKNOWN:
                return join(_apply(atom, call, frame) for atom in found)
            if isinstance(owner, ClassObject) and call.name == "from_pretrained":
                return (Instance(owner.definition),)
    if isinstance(owner, Super):
        owner = owner.receiver
    if trainable.is_module(owner):
        return trainable.method_value(owner, call, frame)
    if isinstance(owner, ForeignObject):
        return foreign.method_value(owner, call, frame)
    return (
        tensors.method_value(owner, call, frame) if isinstance(owner, Tensor | Unknown) else UNKNOWN
    )
