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
    unread,
)
from leaklint.facts.nodes import Attribute, Call, Function, Jump, Node
from leaklint.facts.syntax import returned_values, yields
from leaklint.models import torch

_MAX_CALL_DEPTH = 6
_FEW_OVERRIDES = 1


def call_value(call: Call, frame: Frame | None) -> Value:
    if evaluate.is_one_of(call.func, current().hints.detach):
        given = join(evaluate.value_of(argument, frame) for argument in call.arguments[:1])
        return tensors.detached(given or UNKNOWN)
    if unread.builds_from_settings(call, frame):
        return UNKNOWN
    if call.receiver is None:
        return join(_apply(atom, call, frame) for atom in evaluate.value_of(call.func, frame))
    if call.name in torch.PLAIN_METHODS:
        return PLAIN
    if call.name in ("detach", "get_buffer"):
        return (Tensor(Graph.FREE, call),)
    owners = evaluate.value_of(call.receiver, frame)
    if unread.is_described(call, owners) and (described := unread.result(call, frame)):
        return described
    value = join(_method_value(owner, call, frame) for owner in owners)
    if call.name == "step" and value == UNKNOWN and (loss := _closures_result(call, frame)):
        return loss
    is_unread = not atoms(owners, Tensor) and all(atom == Unknown() for atom in value)
    return (unread.result(call, frame) if is_unread else NOTHING) or value


def _closures_result(call: Call, frame: Frame | None) -> Value:
    """`optimizer.step(closure)` gives what its closure does."""
    closure = call.argument(0, "closure")
    given = atoms(evaluate.value_of(closure, frame), Callee) if closure else []
    return join(result_of(Frame(c, None, None)) for c in given if not c.function.parameters)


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


def enter(callee: Callee, call: Call, caller: Frame | None) -> Frame:
    """The frame of a call. A recursive or deep one gets the function's summary: the one frame, with
    no call, in which its parameters are what any caller passes.
    """
    if _is_running(callee.function, caller) or (caller and caller.depth >= _MAX_CALL_DEPTH):
        return Frame(Callee(callee.function), None, None)
    return Frame(callee, call, caller)


def _is_running(function: Function, frame: Frame | None) -> bool:
    while frame is not None and frame.callee.function is not function:
        frame = frame.caller
    return frame is not None


def overrides(callee: Callee, call: Call) -> list[Callee]:
    """The subclasses' methods that may run in its place, where the object's class is open."""
    receiver, name = callee.receiver, callee.function.name
    is_super = isinstance(call.receiver, Call) and call.receiver.name == "super"
    if not isinstance(receiver, Instance) or receiver.site or is_super or name == "__init__":
        return []
    subclasses = classes.with_descendants(receiver.definition)[1:]
    methods = ((classes.method(c, name), Instance(c)) for c in subclasses if name in c.bindings)
    return [Callee(method, instance) for method, instance in methods if method]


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
        if trainable.is_module(atom):
            return trainable.output_of(atom, call, frame)
        return unread.result(call, frame) or UNKNOWN
    others = overrides(callee, call) if _may_be_overridden(callee, call, frame) else []
    is_replaced = others and not returned_values(callee.function) and _is_abstract(callee.function)
    own = NOTHING if is_replaced else _result(callee, call, frame)
    # Wrappers of wrappers would multiply frames, so many overrides share theirs among all callers.
    caller = frame if len(others) <= _FEW_OVERRIDES else None
    value = join([own, *(_result(other, call, caller) for other in others)])
    if isinstance(atom, Instance) and trainable.is_module(atom) and tensors.is_vague(value):
        return trainable.output_of(atom, call, frame)
    return value


def _may_be_overridden(callee: Callee, call: Call, frame: Frame | None) -> bool:
    """Overrides multiply frames, so a concrete method's are read only near the checked code."""
    is_near = call.module is current().module and (frame is None or frame.depth <= 2)
    return is_near or not returned_values(callee.function)


def _result(callee: Callee, call: Call, caller: Frame | None) -> Value:
    if _is_running(callee.function, caller):
        return NOTHING  # a recursive call gives what the other returns do
    inner = enter(callee, call, caller)
    # A summary asks for all of a function's callers, which is too much to do for every file.
    return result_of(inner) if inner.call or call.module is current().module else UNKNOWN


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
            if isinstance(owner, ClassObject) and call.name in current().models.module_builders:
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
