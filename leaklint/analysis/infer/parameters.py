"""The value of a parameter: from its call, its callers, its annotation or its framework."""

from __future__ import annotations

from leaklint.analysis.core import flow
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
    Plain,
    Tensor,
    Unknown,
    Value,
    atoms,
    join,
)
from leaklint.analysis.infer import (
    callers,
    classes,
    containers,
    evaluate,
    grad_mode,
    imports,
    members,
    tensors,
)
from leaklint.facts.nodes import (
    Call,
    Class,
    Constant,
    Display,
    Function,
    Node,
    Operation,
    Parameter,
    Starred,
    Subscript,
)
from leaklint.facts.syntax import call_of, describe, targets_of
from leaklint.models import known, python, torch


def parameter_value(parameter: Parameter, frame: Frame | None) -> Value:
    function = parameter.scope
    assert isinstance(function, Function)
    if parameter.kind in ("*", "**"):
        return _collected(parameter, frame)
    if parameter is receiver_parameter(function):
        if frame and frame.callee.receiver:
            return (frame.callee.receiver,)
        assert function.owner is not None
        on_class = classes.method_kind(function) == "class"
        return (ClassObject(function.owner) if on_class else Instance(function.owner),)
    declared = annotated(parameter.annotation) if parameter.annotation else UNKNOWN
    if frame and frame.call:
        passed = _passed(parameter, frame.callee, frame.call, frame.caller)
    elif declared == PLAIN:
        return PLAIN
    else:
        sites = callers.calls_of(function)
        passed = join(_passed(parameter, site.callee, site.call, None) for site in sites)
        passed = passed or _decorated_classes(parameter, function)
    if not all(isinstance(atom, Unknown) for atom in passed):
        return passed
    # What a script passes to a model is its data, and no other layer's output.
    is_data = frame and frame.call and function.name == "forward" != frame.call.scope.name
    if not is_data and (supplied := _supplied_by_framework(parameter, function, declared)):
        return supplied
    if declared == UNKNOWN and isinstance(parameter.default, Constant):
        return UNKNOWN if parameter.default.value is None else PLAIN
    return declared


def _decorated_classes(parameter: Parameter, function: Function) -> Value:
    """What a decorator is given that stores its argument, as a registry's does."""
    reads = flow.variable_reads(parameter)
    if function.owner or not any(isinstance(t, Subscript) for r in reads for t in targets_of(r)):
        return NOTHING
    named = function.scope if isinstance(function.scope, Function) else function
    users = (call_of(mention) or mention for mention in callers.mentions(named))
    return join((ClassObject(user.parent),) for user in users if isinstance(user.parent, Class))


def receiver_parameter(function: Function) -> Parameter | None:
    """`self`, or `cls`."""
    if function.owner is None or classes.method_kind(function) == "static":
        return None
    first = function.parameters[0] if function.parameters else None
    return first if first and first.kind == "positional" else None


def self_parameter(function: Function) -> Parameter | None:
    is_on_class = function.owner is not None and classes.method_kind(function) == "class"
    return None if is_on_class else receiver_parameter(function)


def argument_for(parameter: Parameter, callee: Callee, call: Call) -> Node | None:
    if parameter.kind == "keyword":
        return call.argument(None, parameter.name)
    position = callee.function.parameters.index(parameter) - (callee.receiver is not None)
    return call.argument(position, parameter.name) if position >= 0 else call.receiver


def parameter_for(argument: Node, callee: Callee, call: Call) -> Parameter | None:
    named = (p for p in callee.function.parameters if p.kind in ("positional", "keyword"))
    return next((p for p in named if argument_for(p, callee, call) is argument), None)


def annotated(annotation: Node) -> Value:
    """An instance of what an annotation names."""
    match annotation:
        case Constant(value=None):
            return NOTHING
        case Constant(value=str(text)) if text.replace(".", "_").isidentifier():
            first, *rest = text.split(".")
            named = imports.global_value(annotation.module, first) or UNKNOWN
            for name in rest:
                named = join(members.member_value(atom, name, annotation) for atom in named)
        case Operation(operator="|", operands=options):
            return join(map(annotated, options))
        case Subscript(value=generic, index=index):
            options = index.items if isinstance(index, Display) else [index]
            kind = describe(generic).rpartition(".")[2].lower()
            if kind in ("optional", "union"):
                return join(map(annotated, options))
            if kind in ("list", "sequence", "iterable", "dict", "mapping"):
                kind = "dict" if kind in ("dict", "mapping") else "list"
                return (Container(kind, annotation, None, lambda key: annotated(options[-1])),)
            return UNKNOWN
        case _:
            named = evaluate.value_of(annotation)
    return join((_instance_of(atom, annotation),) for atom in named) or UNKNOWN


def _instance_of(atom: Atom, site: Node) -> Atom:
    match atom:
        case ClassObject(definition):
            return Instance(definition)
        case Foreign(name) if name in python.PLAIN_TYPES:
            return Plain()
        case Foreign(name) if name in torch.TENSOR_TYPES or name == torch.PARAMETER:
            return Tensor(Graph.LEAF if name == torch.PARAMETER else Graph.UNKNOWN, site)
        case Foreign(name) if name.startswith(("torch.", "argparse.")) or known.is_from_a_framework(
            name
        ):
            return ForeignObject(name, site)
    return Unknown()


def _passed(parameter: Parameter, callee: Callee, call: Call, caller: Frame | None) -> Value:
    if (argument := argument_for(parameter, callee, call)) is not None:
        return evaluate.value_of(argument, caller)
    starred = [a for a in call.arguments if isinstance(a, Starred)]
    default = evaluate.value_of(parameter.default) if parameter.default else NOTHING
    if not starred:
        return default or UNKNOWN
    spread = [a for a in starred if a.double or parameter.default is None]
    return join(_given(a, parameter.name, caller) for a in spread) or UNKNOWN


def _given(argument: Node, keyword: object, frame: Frame | None) -> Value:
    if isinstance(argument, Starred) and argument.double:
        mappings = atoms(evaluate.value_of(argument.value, frame), Container)
        return containers.element(tuple(mappings), keyword) if mappings else UNKNOWN
    return evaluate.value_of(argument, frame)


def _collected(parameter: Parameter, frame: Frame | None) -> Value:
    """`*args` or `**kwargs`."""

    def passed(callee: Callee, call: Call, caller: Frame | None, key: object) -> Value:
        pool = call.positional
        if parameter.kind == "**":
            pool = [a for a in call.arguments if a not in pool]
        extra = [a for a in pool if parameter_for(a, callee, call) is None]
        if parameter.kind == "*":
            extra = containers.at_index(extra, key)
        elif isinstance(key, str):
            named = call.argument(None, key)
            extra = [named] if named else [a for a in extra if isinstance(a, Starred)]
        return join(_given(argument, key, caller) for argument in extra)

    def read(key: object) -> Value:
        if frame and frame.call:
            return passed(frame.callee, frame.call, frame.caller, key)
        assert isinstance(parameter.scope, Function)
        sites = callers.calls_of(parameter.scope)
        return join(passed(site.callee, site.call, None, key) for site in sites) or UNKNOWN

    return (Container("tuple" if parameter.kind == "*" else "dict", parameter, frame, read),)


def _supplied_by_framework(parameter: Parameter, function: Function, declared: Value) -> Value:
    position = function.parameters.index(parameter) - (receiver_parameter(function) is not None)
    hook = callers.registered_as(function)
    if hook in torch.BACKWARD_HOOKS:
        return (Tensor(Graph.FREE, parameter),) if hook == "register_hook" else NOTHING
    activation: Value = (Tensor(Graph.ATTACHED, parameter),)
    if hook in torch.FORWARD_HOOKS:
        if grad_mode.is_off_in_hook(function):
            activation = tensors.detached(activation)
        inputs = Container("tuple", parameter, None, lambda key: activation)
        supplied: list[Value] = [(ForeignObject(torch.MODULE, parameter),), (inputs,), activation]
        return supplied[position] if position < len(supplied) else NOTHING
    # A layer's first input is, as a rule, the output of the layer before it.
    is_input = function.name == "forward" and position == 0 and function.owner is not None
    if is_input and function.owner and classes.is_module(function.owner):
        return activation if all(isinstance(a, Unknown | Tensor) for a in declared) else NOTHING
    return NOTHING
