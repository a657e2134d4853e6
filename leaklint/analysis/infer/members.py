"""The value of an attribute."""

from __future__ import annotations

from leaklint.analysis.core import flow
from leaklint.analysis.core.queries import query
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
    Value,
    join,
)
from leaklint.analysis.infer import (
    calls,
    classes,
    containers,
    evaluate,
    imports,
    tallies,
    tensors,
    trainable,
    usage_evidence,
    variables,
)
from leaklint.facts.nodes import Assign, Attribute, Call, Class, Function, Name, Node
from leaklint.facts.syntax import constant
from leaklint.models import known, torch


def attribute_value(node: Attribute, frame: Frame | None) -> Value:
    if node.name == "grad" and not evaluate.foreign_name(node.value):
        return (Tensor(Graph.FREE, node),)
    if node.name in torch.PLAIN_ATTRIBUTES and not evaluate.foreign_name(node.value):
        return PLAIN
    reach = flow.attribute_definitions(node)
    value = variables.merged(node, reach.merged, frame)
    if reach.from_entry or not value:
        owners = evaluate.value_of(node.value, frame)
        outer = join(member_value(owner, node.name, node) for owner in owners)
        has_graph = any(isinstance(a, Tensor) and a.graph is Graph.ATTACHED for a in outer)
        if any(map(variables.first_cut, reach.merged)) or (
            has_graph and tallies.is_given_no_graph(node.value, frame)
        ):
            outer = tensors.detached(outer)
        value = join([value, outer])
    return containers.with_additions(value, node, frame)


def member_value(owner: Atom, name: str, site: Node) -> Value:
    match owner:
        case Foreign():
            return (Foreign(known.canonical(f"{owner.name}.{name}")),)
        case Package():
            return imports.package_member(owner, name) or UNKNOWN
        case Plain():
            return NOTHING if owner.value is None else PLAIN
        case Container() if containers.is_named_tuple(owner):
            return containers.element((owner,), name)
        case ClassObject(definition):
            if name in ("__name__", "__qualname__"):
                return PLAIN
            return _class_member(owner, classes.member(definition, name)) or UNKNOWN
        case Super(after, receiver):
            inherited = classes.member(receiver.definition, name, after)
            return _class_member(receiver, inherited) or UNKNOWN
        case Instance(definition):
            if name == "__class__":
                return (ClassObject(definition),)
            if found := _instance_member(owner, name):
                return found
        case Container(kind="tuple") if name in ("values", "indices"):
            return owner.read(int(name == "indices"))
        case ForeignObject("argparse.Namespace"):
            return PLAIN
        case ForeignObject("types.SimpleNamespace", site=Call() as made):
            argument = made.argument(None, name)
            return evaluate.value_of(argument) if argument else UNKNOWN
    if name in torch.PARAMETER_ATTRIBUTES and trainable.is_module(owner):
        return trainable.parameter_of(owner, site)
    return trainable.submodule(owner, name) or tensors.attribute_of(owner, name, site)


@query(unknown=UNKNOWN, on_cycle=NOTHING)
def _instance_member(instance: Instance, name: str) -> Value:
    definition = instance.definition
    declared = classes.member(definition, name)
    if any(isinstance(binding, Function) for binding in declared):
        return _class_member(instance, declared)
    writes = classes.attribute_writes(definition, name)
    found = [variables.bound_value(write, frame_on(instance, write)) for write in writes]
    for call in classes.registrations(definition):
        if constant(call.argument(0, "name")) == name and (state := call.argument(1)):
            registered = evaluate.value_of(state, frame_on(instance, call))
            is_buffer = call.name == "register_buffer"
            found.append((Tensor(Graph.FREE, call),) if is_buffer else registered)
    found.append(_field(instance, name) or _class_member(instance, declared))
    value = join(found)
    if Tensor(Graph.LEAF) in value and _is_a_buffer(definition, name):
        return (Tensor(Graph.UNKNOWN, writes[0] if writes else None),)  # learned only on request
    if value == UNKNOWN and _is_used_as_module(instance, name):
        return (ForeignObject(torch.MODULE, (writes or declared)[0]),)
    return value


def _is_a_buffer(definition: Class, name: str) -> bool:
    buffers = (c for c in classes.registrations(definition) if c.name == "register_buffer")
    return any(constant(call.argument(0, "name")) == name for call in buffers)


def frame_on(instance: Instance, node: Node) -> Frame | None:
    """The frame in which a node of one of its methods runs on this instance."""
    function = node.scope
    if not isinstance(function, Function) or function.owner is None:
        return None
    if instance == Instance(function.owner):
        return None
    callee = Callee(function, instance)
    if instance.site and function is classes.method(instance.definition, "__init__"):
        return Frame(callee, instance.site, instance.frame)
    return Frame(callee, None, None)


def _is_used_as_module(instance: Instance, name: str) -> bool:
    bases = classes.ancestry(instance.definition)
    return usage_evidence.shows_a_module(
        [attribute for base in bases for attribute in classes.own_attributes(base).get(name, ())]
    )


def field_names(instance: Instance) -> list[str]:
    """The fields of a dataclass or named tuple, in order."""
    if classes.method(instance.definition, "__init__"):
        return []
    names = [
        target.name
        for base in reversed(classes.ancestry(instance.definition))
        for statement in base.body.statements
        if isinstance(statement, Assign) and statement.annotation
        for target in statement.targets
        if isinstance(target, Name)
    ]
    return list(dict.fromkeys(names))


def _field(instance: Instance, name: str) -> Value:
    if instance.site is None or name not in (fields := field_names(instance)):
        return NOTHING
    argument = instance.site.argument(fields.index(name), name)
    return evaluate.value_of(argument, instance.frame) if argument else NOTHING


def _class_member(receiver: Instance | ClassObject, bindings: list[Node]) -> Value:
    functions = [binding for binding in bindings if isinstance(binding, Function)]
    if not functions:
        return join(variables.bound_value(binding) for binding in bindings)
    kind = classes.method_kind(functions[0])
    if kind == "property":
        if isinstance(receiver, ClassObject):
            return UNKNOWN
        return calls.result_of(Frame(Callee(functions[0], receiver), None, None))
    if kind == "class":
        return (Callee(functions[-1], ClassObject(receiver.definition)),)
    is_bound = kind != "static" and isinstance(receiver, Instance)
    return (Callee(functions[-1], receiver if is_bound else None),)
