"""What calls give back when their source is not read: answered from the framework tables."""

from __future__ import annotations

from leaklint.analysis.core.queries import current
from leaklint.analysis.core.values import (
    PLAIN,
    UNKNOWN,
    ClassObject,
    Container,
    ForeignObject,
    Frame,
    Graph,
    Instance,
    Super,
    Tensor,
    Value,
    atoms,
    join,
)
from leaklint.analysis.infer import (
    containers,
    evaluate,
    members,
    parameters,
    tensors,
    unread,
    variables,
)
from leaklint.facts.nodes import Call
from leaklint.facts.syntax import constant, functions_around
from leaklint.models import known, python, torch


def result(name: str, call: Call, frame: Frame | None) -> Value:
    first = call.argument(0)
    if name in python.PLAIN_RESULTS or name in torch.PLAIN_FUNCTIONS:
        return PLAIN
    if name in python.PLAIN_PACKAGES or name.partition(".")[0] in python.PLAIN_PACKAGES:
        return PLAIN
    if made := containers.made_by_call(name, call, frame):
        return made
    if first is not None and (name in python.COPIES or name in torch.MODULE_WRAPPERS):
        copied = evaluate.value_of(first, frame)
        return _copy(copied, call) if name in python.COPIES else copied
    if name in python.REDUCERS:
        return tensors.computed(call, call.positional, frame, surely=False)
    if name == python.FOLD:
        return tensors.computed(call, call.positional[1:], frame, surely=False)
    if name in current().models.graph_passers:
        return tensors.computed(call, call.arguments, frame)
    if built := _module_built(name, call):
        return (built,)
    if name.startswith("builtins."):
        return _builtin(name.removeprefix("builtins."), call, frame)
    if name == "dataclasses.field":
        factory = call.argument(None, "default_factory")
        kind = python.CONTAINERS.get(evaluate.foreign_name(factory))
        return (Container(kind, call, None, lambda key: ()),) if kind else UNKNOWN
    if name.startswith("torch."):
        known_result = tensors.function_value(name, call, frame) or unread.passed_on(call, frame)
        return known_result or (ForeignObject(name, call),)
    if _is_understood(name):
        return (ForeignObject(name, call),)
    return unread.result(call, frame) or unread.passed_on(call, frame) or UNKNOWN


def _module_built(builder: str, call: Call) -> ForeignObject | None:
    definition, _, method = builder.rpartition(".")
    models = current().models
    is_built = method in models.module_builders and models.is_module_class(definition)
    return ForeignObject(definition, call) if is_built else None


def method_value(owner: ForeignObject, call: Call, frame: Frame | None) -> Value:
    if owner.name.startswith("torch.distributions.") and isinstance(owner.site, Call):
        if call.name in torch.DISTRIBUTION_METHODS:
            return tensors.computed(call, owner.site.arguments, frame)
        return (Tensor(Graph.FREE, call),) if call.name == "sample" else UNKNOWN
    return UNKNOWN


def _is_understood(name: str) -> bool:
    """Whether it is worth knowing that a value came from here. Others could be anything."""
    is_standard = name.partition(".")[0] in python.OBJECT_PACKAGES
    return is_standard or current().models.is_module_class(name) or known.is_from_a_framework(name)


def _copy(value: Value, call: Call) -> Value:
    """A copy is another object: freezing it leaves the original alone."""
    return tuple(
        ForeignObject(atom.name, call) if isinstance(atom, ForeignObject) else atom
        for atom in value
    )


def _builtin(name: str, call: Call, frame: Frame | None) -> Value:
    first = call.argument(0)
    if name == "super":
        method = next((f for f in functions_around(call) if f.owner), None)
        receiver = method and parameters.receiver_parameter(method)
        if not (method and method.owner and receiver):
            return UNKNOWN
        bound = variables.bound_value(receiver, frame if call.scope is method else None)
        return tuple(Super(method.owner, a) for a in bound if isinstance(a, Instance | ClassObject))
    if first is None:
        return UNKNOWN
    if name == "type":
        instances = atoms(evaluate.value_of(first, frame), Instance)
        return tuple(ClassObject(instance.definition) for instance in instances) or UNKNOWN
    if name == "next":
        return containers.iterated(evaluate.value_of(first, frame))
    if name == "getattr" and isinstance(attribute := constant(call.argument(1)), str):
        owners = evaluate.value_of(first, frame)
        return join(members.member_value(owner, attribute, call) for owner in owners)
    return UNKNOWN
