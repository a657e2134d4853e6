"""The value of a variable: what binds it."""

from __future__ import annotations

import builtins

from leaklint.analysis.core import flow
from leaklint.analysis.core.merges import Merge
from leaklint.analysis.core.queries import once_per_module, query
from leaklint.analysis.core.values import (
    NOTHING,
    UNKNOWN,
    Callee,
    ClassObject,
    Foreign,
    ForeignObject,
    Frame,
    Graph,
    Instance,
    Tensor,
    Value,
    atoms,
    join,
)
from leaklint.analysis.infer import (
    classes,
    containers,
    evaluate,
    imports,
    loss_terms,
    narrowing,
    parameters,
    tensors,
    usage_evidence,
)
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Class,
    Clause,
    Delete,
    Display,
    Function,
    Import,
    Loop,
    Name,
    Node,
    Parameter,
    Starred,
    Update,
    With,
)
from leaklint.facts.syntax import (
    assigned_value,
    same_expression,
)
from leaklint.models import conventions


def name_value(name: Name, frame: Frame | None) -> Value:
    bindings = flow.sources(name)
    if not bindings:
        if hasattr(builtins, name.name):
            return (Foreign(f"builtins.{name.name}"),)
        if found := imports.global_value(name.module, name.name):
            return found
        return imports.foreign_star_member(name.module, name.name)
    value = containers.with_additions(merged(name, bindings, frame), name, frame)
    return narrowing.narrowed(value, name)


def merged(read: Node, bindings: tuple[Node, ...], frame: Frame | None) -> Value:
    """The values of the bindings that reach a read."""
    value = join([_bound_value(binding, frame_for(binding, frame)) for binding in bindings])
    for binding in bindings:
        # `if flag: x = x.detach()` shows that the author has seen to it where it matters.
        cut = first_cut(binding)
        if cut and cut.id < read.id and cut.scope is read.scope:
            return value if value == (Tensor(Graph.LEAF),) else tensors.detached(value)
    return value


def first_cut(source: Node) -> Node | None:
    if isinstance(source, Merge):
        return _first_cut_among(source)
    return source if cuts_itself(source) else None


@query(unknown=None)
def _first_cut_among(merge: Merge) -> Node | None:
    return next(filter(None, map(first_cut, merge.parts)), None)


@query(unknown=False)
def cuts_itself(binding: Node) -> bool:
    """Whether this is the target of `x = x.detach()` or the like."""
    source = assigned_value(binding)
    if source is None or not tensors.cuts_graph(source):
        return False
    return any(same_expression(node, binding) for node in source.find(type(binding)))


def is_plain_object(node: Node) -> bool:
    """Whether an expression is known to be an instance of a class that is not a tensor's."""
    return any(
        not any(
            "Tensor" in base or "Parameter" in base
            for base in classes.foreign_bases(found.definition)
        )
        for found in atoms(evaluate.value_of(node), Instance)
    )


@once_per_module
def is_static(name: Name) -> bool:
    """Whether a name is a builtin, an import, or a plain alias of one."""
    for binding in flow.sources(name):
        source = assigned_value(binding)
        while isinstance(source, Attribute):
            source = source.value
        if isinstance(binding, Import):
            return True
        if isinstance(source, Name) and any(
            isinstance(b, Import) for b in flow.definitions(source)
        ):
            return True
    return not flow.sources(name)


def bound_value(binding: Node, frame: Frame | None = None) -> Value:
    """The value that a target, parameter, import or definition is given."""
    return _bound_value(binding, frame_for(binding, frame))


@query(unknown=UNKNOWN, on_cycle=NOTHING)
def _bound_value(binding: Node, frame: Frame | None) -> Value:
    match binding:
        case Name():
            return usage_evidence.refined(binding, _written_value(binding, frame))
        case Parameter():
            return usage_evidence.refined(binding, parameters.parameter_value(binding, frame))
        case Merge():
            return join(_bound_value(part, frame) for part in binding.parts)
        case Import():
            return imports.imported(binding)
        case Class():
            return (ClassObject(binding),)
        case Function():
            return (Callee(binding, closure=frame),)
    value = _written_value(binding, frame)
    if tensors.is_vague(value) and loss_terms.is_backpropagated_attribute(binding):
        return (Tensor(Graph.ATTACHED, binding),)
    return value


def _written_value(target: Node, frame: Frame | None) -> Value:
    if (source := assigned_value(target)) is not None:
        value, writer = evaluate.value_of(source, frame), target.parent
        if value == UNKNOWN and isinstance(writer, Assign) and writer.annotation:
            return parameters.annotated(writer.annotation)
        return value
    match target.parent:
        case Assign(annotation=Node() as annotation):
            return parameters.annotated(annotation)
        case Update(operator=operator, value=operand) as update:
            return tensors.operation_value(update, operator, [target, operand], frame)
        case Loop(source=source) | Clause(iterable=source):
            return containers.iterated(evaluate.value_of(source, frame))
        case With(context=context):
            entered = evaluate.value_of(context, frame)
            return tuple(a for a in entered if isinstance(a, Instance | ForeignObject)) or UNKNOWN
        case Display(items=items) as display:
            position = items.index(target)
            if any(isinstance(item, Starred) for item in items[:position]):
                position -= len(items)
            whole = _written_value(display, frame)
            is_tally = isinstance(target, Name) and conventions.is_tally(target.name)
            if is_tally and whole == (Tensor(Graph.ATTACHED),):  # a model's outputs, taken for one
                return UNKNOWN
            return containers.element(whole, position)
        case Delete():
            return NOTHING
    return UNKNOWN


def frame_for(binding: Node, frame: Frame | None) -> Frame | None:
    """The frame of the function that a binding is in: this one, or one that it closes over."""
    while frame is not None and frame.callee.function is not binding.scope:
        frame = frame.callee.closure
    return frame
