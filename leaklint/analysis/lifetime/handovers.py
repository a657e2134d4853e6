"""Where references to an object end up: the stores that keep it, here and in callees."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from leaklint.analysis.core import flow, stores
from leaklint.analysis.core.queries import once_per_module, query
from leaklint.analysis.core.stores import Store
from leaklint.analysis.core.values import Frame
from leaklint.analysis.infer import callers, calls, classes, evaluate, parameters
from leaklint.analysis.lifetime import references
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Choice,
    Display,
    Function,
    Jump,
    Module,
    Name,
    Node,
    Pair,
    Starred,
    Subscript,
    Update,
)
from leaklint.facts.syntax import (
    describe,
    functions_around,
    targets_of,
)

_MAX_HANDOVERS = 3


@dataclass(frozen=True)
class Kept:
    """A store of a reference to the object, perhaps inside something that it was handed to."""

    store: Store
    reference: references.Reference
    frame: Frame | None
    #: The calls that lead from the object's own function to the store, outermost first.
    handovers: tuple[Call, ...] = ()


def is_on(kept: Kept, method: Function) -> bool:
    """Whether a store is onto the `self` of this method, or into a container on it."""
    holder = kept.store.holder
    while isinstance(holder, Subscript):
        holder = holder.value
    if kept.store.attribute is None:
        if not isinstance(holder, Attribute):
            return False  # `self` as a container, whose base class may store it in any way
        holder = holder.value
    owner = classes.class_of_self(holder)
    stays_on_self = all(
        (
            call.receiver is not None
            and (
                classes.class_of_self(call.receiver) or describe(call.receiver).startswith("super(")
            )
        )
        or call.name == "__init__"
        for call in kept.handovers
    )
    return bool(
        owner and method.owner and stays_on_self and classes.are_related(owner, method.owner)
    )


@query(unknown=())
def kept_references(subject: Node, frame: Frame | None = None) -> tuple[Kept, ...]:
    """The stores that keep a reference to the object, here and in what it is handed to."""
    scope = subject.scope
    if not references.may_be_referred_to(subject):
        return ()
    found = [
        Kept(store, reference, frame)
        for store in stores_in(scope)
        for value in filter(None, (store.value, store.key))
        if (reference := references.reference_to(subject, value))
        and not (store.in_bulk and reference.node is value and reference.kind == "itself")
    ]
    if frame is None or frame.depth < _MAX_HANDOVERS:
        found += _handed_on(subject, frame)
    return tuple(found)


def _handed_on(subject: Node, frame: Frame | None) -> Iterator[Kept]:
    for call in subject.scope.find(Call):
        # `super().__init__(self, …)` is a slip, or a template, and hands nothing over.
        is_slip = call.name == "__init__" and references.is_itself(subject, call.argument(0))
        for argument in call.arguments[is_slip:]:
            reference = references.reference_to(subject, argument)
            for callee in calls.callees(call, frame) if reference else ():
                parameter = parameters.parameter_for(argument, callee, call)
                inner = calls.enter(callee, call, frame)
                for kept in kept_references(parameter, inner) if parameter and inner else ():
                    assert reference is not None
                    how = reference if kept.reference.kind == "itself" else kept.reference
                    yield replace(kept, reference=how, handovers=(call, *kept.handovers))


def stores_in(scope: Node) -> list[Store]:
    return _stores_by_function(scope.module).get(scope, [])


@once_per_module
def _stores_by_function(module: Module) -> dict[Node, list[Store]]:
    found: dict[Node, list[Store]] = {}
    for store in (*stores.additions(module), *stores.attribute_stores(module)):
        scopes: list[Node] = [*functions_around(store.node)]
        for function in scopes or [module]:
            found.setdefault(function, []).append(store)
    return found


def containers_reached(node: Node, steps: int = 8) -> Iterator[Store]:
    """The containers to which a value is added as it is: by way of names, records, calls, returns."""
    parent, onward = node.parent, list[Node]()
    if isinstance(parent, Display | Pair | Choice | Starred):
        onward = [parent]
    elif isinstance(parent, Jump) and parent.kind == "return" and isinstance(node.scope, Function):
        onward = [site.call for site in callers.calls_of(node.scope)]
    elif isinstance(parent, Call) and node in parent.arguments:
        if parent.receiver and (store := stores.addition_to(parent.receiver)):
            yield store
        elif (
            references.is_field_of_record(node, parent)
            or evaluate.foreign_name(parent.func) == "builtins.dict"
        ):
            onward = [parent]
        for callee in calls.callees(parent):
            parameter = parameters.parameter_for(node, callee, parent)
            is_kept = (
                parameter and callee.function.name == "__init__" and kept_references(parameter)
            )
            onward += [parent] if is_kept else flow.uses(parameter) if parameter else []
    elif isinstance(parent, Update) and (store := stores.addition_to(parent.target)):
        yield store
    for target in targets_of(node):
        if isinstance(target, Name):
            onward += flow.uses(target)
        elif isinstance(target, Subscript) and (store := stores.addition_to(target.value)):
            yield store
    for following in onward if steps else ():
        yield from containers_reached(following, steps - 1)
