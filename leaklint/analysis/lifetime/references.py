"""Whether a value keeps a given object alive."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from leaklint.analysis.core import flow
from leaklint.analysis.core.queries import query
from leaklint.analysis.core.values import Atom, Callee, ClassObject, Instance, Super, atoms
from leaklint.analysis.infer import callers, calls, classes, evaluate, members, parameters
from leaklint.analysis.lifetime import handovers
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Choice,
    Class,
    Comprehension,
    Constant,
    Display,
    Function,
    Module,
    Name,
    Node,
    Pair,
    Parameter,
    Starred,
    Subscript,
    Text,
)
from leaklint.facts.syntax import (
    assigned_value,
    call_of,
    returned_values,
    targets_of,
    uncalled,
)
from leaklint.models import python, torch


@dataclass(frozen=True)
class Reference:
    """How a value refers to the object."""

    kind: Literal["itself", "method", "closure", "object", "view"]
    #: The name, the method, the function, or the place where another object stores it.
    node: Node


@query(unknown=None)
def reference_to(subject: Node, value: Node) -> Reference | None:
    """How an expression keeps alive the object that the binding `subject` names."""
    match value:
        case Name():
            bindings = flow.definitions(value)
            if subject in bindings:
                return Reference("itself", value)
            sources = (b if isinstance(b, Function) else assigned_value(b) for b in bindings)
            return _first(subject, [s for s in sources if s and subject.scope.contains(s)])
        case Attribute():
            return Reference("method", value) if _is_bound_to(subject, value) else None
        case Function():
            return Reference("closure", value) if _closes_over(subject, value) else None
        case Choice():
            return _first(subject, value.options)
        case Display() | Pair() | Starred():
            return _first(subject, value.children())
        case Comprehension():
            return reference_to(subject, value.element)
        case Subscript():
            picked = reference_to(subject, value.value)
            return picked if picked and picked.kind in ("method", "closure") else None
        case Call():
            return _through_call(subject, value)
    return None


def may_be_referred_to(subject: Node) -> bool:
    """A cheap first test: most methods only read and write the attributes of `self`."""
    reads = flow.variable_reads(subject)
    owner = classes.class_of_self(reads[0]) if reads else None
    if owner is None:
        return bool(reads)
    supers = (call for call in subject.scope.find(Call) if call.name == "super")
    for read in (*reads, *supers):
        attribute = read.parent
        if not isinstance(attribute, Attribute) or read.scope is not subject.scope:
            return True
        call = call_of(attribute)
        is_unused = attribute.written or (call is not None and call.statement is call)
        method = None if is_unused else classes.method(owner, attribute.name)
        if (method and classes.method_kind(method) == "instance") or (
            attribute.name in torch.MODULE_METHODS and not is_unused
        ):
            return True
    return False


def _first(subject: Node, values: list[Node]) -> Reference | None:
    return next(filter(None, (reference_to(subject, value) for value in values)), None)


def is_itself(subject: Node, value: Node | None) -> bool:
    if not isinstance(value, Name):
        return False
    return any(
        binding is subject
        or (binding.id < value.id and is_itself(subject, assigned_value(binding)))
        for binding in flow.definitions(value)
    )


def _is_bound_to(subject: Node, attribute: Attribute) -> bool:
    owner = attribute.value
    is_super = isinstance(owner, Call) and owner.name == "super"
    if not (is_itself(subject, owner) or (is_super and subject.scope.contains(owner))):
        return False
    found = [callee for atom in evaluate.value_of(owner) for callee in _methods(atom, attribute)]
    if found:
        return any(_binds_strongly(callee) for callee in found)
    return attribute.name in torch.MODULE_METHODS


def _methods(owner: Atom, attribute: Attribute) -> list[Callee]:
    if not isinstance(owner, Instance | Super):
        return []
    definition = owner.definition if isinstance(owner, Instance) else owner.receiver.definition
    if not isinstance(owner, Super) and classes.method(definition, attribute.name) is None:
        return []
    return atoms(members.member_value(owner, attribute.name, attribute), Callee)


def _binds_strongly(callee: Callee) -> bool:
    function = callee.function
    is_method = function.owner is not None and classes.method_kind(function) == "instance"
    return is_method and isinstance(callee.receiver, Instance)


def _closes_over(subject: Node, function: Function) -> bool:
    if not subject.scope.contains(function) or function is subject.scope:
        return False
    defaults = [parameter.default for parameter in function.parameters if parameter.default]
    owners = function.module.owners
    captured: list[Node] = [
        name
        for name in function.body.find(Name)
        if not function.contains(owners[name]) and owners[name] is not function.module
    ]
    return _first(subject, [*defaults, *captured]) is not None


def _through_call(subject: Node, call: Call) -> Reference | None:
    if call.name == "getattr" and evaluate.foreign_name(call.func) == "builtins.getattr":
        return _looked_up_method(subject, call)
    if call.name == "__get__" and is_itself(subject, call.argument(0)):
        return Reference("method", call)
    if call.name == "get" and call.receiver and isinstance(call.receiver, Display):
        return _first(subject, [call.receiver, *call.arguments[1:]])
    if (
        call.receiver
        and call.name in torch.ATTACHED_VIEWS
        and not classes.class_of_self(call.receiver)
    ):
        viewed = reference_to(subject, call.receiver)
        return Reference("view", call) if viewed and viewed.kind in ("itself", "view") else None
    passed = [(a, found) for a in call.arguments if (found := reference_to(subject, a))]
    on_subject = isinstance(call.func, Attribute) and _is_bound_to(subject, call.func)
    if not passed and not on_subject:
        return None
    inner = uncalled(call.func)
    if passed and (wrapper := evaluate.foreign_name(inner)):
        return _through_foreign(wrapper, call, passed[0][1])
    if on_subject and call.receiver:
        passed.append((call.receiver, Reference("itself", call.receiver)))
    for callee in calls.callees(call):
        for argument, reference in passed:
            parameter = parameters.parameter_for(argument, callee, call)
            if parameter and (found := _kept_in_result(parameter, callee, reference)):
                return found
    for argument, reference in passed:
        if is_field_of_record(argument, call):
            return reference if reference.kind == "view" else Reference("object", call)
    return None


def _through_foreign(name: str, call: Call, reference: Reference) -> Reference | None:
    if name in python.CONTAINERS:
        # `list(self)` holds the elements; `dict(owner=self)` holds the object.
        is_iterated = reference.kind == "itself" and reference.node in call.positional
        return None if is_iterated or "key" in call.keywords else reference
    if name in python.PARTIALS or name == python.METHOD_BINDER:
        return Reference("closure", call)
    if name in python.WRAPPERS or name in torch.FUNCTION_WRAPPERS:
        return reference if reference.kind != "itself" else None
    return Reference("object", call) if name in torch.CALLBACK_KEEPERS else None


def _kept_in_result(parameter: Node, callee: Callee, passed: Reference) -> Reference | None:
    function = callee.function
    if function.name == "__init__":
        owner = parameters.self_parameter(function)
        kept = [
            k
            for k in handovers.kept_references(parameter)
            if owner and handovers.is_on(k, function)
        ]
        return Reference("object", kept[0].store.node) if kept else None
    found = _first(parameter, returned_values(function))
    return passed if found and found.kind == "itself" else found


def is_field_of_record(argument: Node, call: Call) -> bool:
    built = atoms(evaluate.value_of(call.func), ClassObject)
    return argument in call.arguments and (
        any(members.field_names(Instance(made.definition)) for made in built)
        or evaluate.made_by(call.func) == {"collections.namedtuple"}
    )


def _looked_up_method(subject: Node, call: Call) -> Reference | None:
    """`getattr(self, f"_step_{mode}")`, where all that the name can be is a method."""
    owner, name = call.argument(0), call.argument(1)
    if owner is None or name is None or not is_itself(subject, owner):
        return None
    literal = next((c.value for c in name.find(Constant) if isinstance(c.value, str)), None)
    prefix = name.prefix if isinstance(name, Text) else literal
    for instance in atoms(evaluate.value_of(owner), Instance) if prefix else ():
        named = [
            function
            for base in classes.ancestry(instance.definition)
            for function in classes.methods(base)
            if function.name == prefix
            or (not isinstance(name, Constant) and function.name.startswith(str(prefix)))
        ]
        if named and all(classes.method_kind(function) == "instance" for function in named):
            return Reference("method", call)
    return None


def instances_in(module: Module) -> Iterator[tuple[Class, Node]]:
    """Each binding that is the instance in a method: `self`, or what `__new__` has just made."""
    for definition in module.find(Class):
        if "builtins.type" in classes.foreign_bases(definition):
            continue  # a metaclass's instances are classes
        for function in classes.methods(definition):
            if receiver := parameters.self_parameter(function):
                yield definition, receiver
            elif function.name == "__new__":
                made = (call for call in function.find(Call) if call.name == "__new__")
                named = (target for call in made for target in targets_of(call))
                yield from ((definition, target) for target in named if isinstance(target, Name))


def is_given_self(parameter: Node) -> bool:
    """Whether a parameter is `self`, or some method passes its `self` for it."""
    function = parameter.scope
    if not isinstance(function, Function) or not isinstance(parameter, Parameter):
        return False
    passed = (
        parameters.argument_for(parameter, s.callee, s.call) for s in callers.calls_of(function)
    )
    return parameter is parameters.receiver_parameter(function) or any(
        a and classes.class_of_self(a) for a in passed
    )
