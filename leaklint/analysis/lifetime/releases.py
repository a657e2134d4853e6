"""Where a holder is emptied, trimmed or replaced, anywhere in its project."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.analysis.core import flow, stores
from leaklint.analysis.core.queries import query
from leaklint.analysis.core.values import ClassObject
from leaklint.analysis.dataflow import holders, reflection
from leaklint.analysis.dataflow.holders import Place
from leaklint.analysis.dataflow.places import may_be, mentions, modules_near
from leaklint.analysis.infer import callers, calls, classes, evaluate, parameters
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Class,
    Display,
    Function,
    Loop,
    Module,
    Name,
    Node,
    Slice,
    Subscript,
    Target,
    Update,
)
from leaklint.facts.syntax import (
    assigned_value,
    conditions,
    constant,
    describe,
    is_deleted,
    loops_around,
    method_call_on,
    targets_of,
)
from leaklint.models import python, torch

_MAX_ALIAS_DEPTH = 3


@query(unknown=())
def releases(place: Place) -> tuple[Node, ...]:
    """The code that takes things out of a place, whether or not anything runs it."""
    found = [release for mention in mentions(place) for release in _releases_through(mention, 0)]
    found += [mention for mention in mentions(place) if _replaces(mention)]
    found += _resets_by_name(place)
    found += [call for call in reflection.writes(place, modules_near(place)) if _resets(call)]
    return tuple(sorted(found, key=lambda node: (node.module is not place.owner.module, node.id)))


def _resets(setter: Call) -> bool:
    """`setattr(layer, "total", 0)`, other than where the object is set up."""
    is_lazy = any(
        describe(test).startswith("hasattr(") and not held for test, held in conditions(setter)
    )
    return not is_lazy and setter.scope.name not in python.CONSTRUCTORS


def _resets_by_name(place: Place) -> list[Node]:
    """For state that is declared by name, `self.add_state("total")`: the code that sets by name."""
    owner = place.owner
    if not isinstance(owner, Class):
        return []
    bases = classes.ancestry(owner)
    declared = [
        call
        for base in bases
        for call in base.find(Call)
        if call.receiver
        and classes.class_of_self(call.receiver)
        and call.name not in torch.STATE_REGISTRARS
        and constant(call.argument(0, "name")) == place.name
    ]
    if not declared:
        return []
    resets = (
        method for base in bases for method in classes.methods(base) if "reset" in method.name
    )
    # Where the base class is not read, the declaration itself has to stand for its reset.
    return [method.body for method in resets] or [*declared]


def releases_in(place: Place, module: Module) -> list[Node]:
    """The same, in a module outside the place's own project."""
    named = [a for a in module.attributes.get(place.name.lstrip("."), ()) if may_be(a, place)]
    return [*(r for node in named for r in _releases_through(node, 0)), *filter(_replaces, named)]


def is_emptied(place: Place, filled_through: Node) -> bool:
    """Whether a release really happens, rather than being merely available."""
    return any(
        callers.happens(release)
        and getattr(release.scope, "name", "") != "__del__"
        and not _only_shadows(release, place, filled_through)
        for release in releases(place)
    )


def _only_shadows(release: Node, place: Place, filled_through: Node) -> bool:
    """`cls.items = []`, called on a subclass, leaves the base's list as it was."""
    function = release.scope
    if not isinstance(release, Attribute) or not isinstance(function, Function):
        return False
    receiver = parameters.receiver_parameter(function)
    is_spelled_out = describe(filled_through) == place.label
    if receiver is None or describe(release.value) != receiver.name or not is_spelled_out:
        return False
    assert isinstance(place.owner, Class)
    sites = callers.calls_of(function)
    return bool(sites) and all(site.callee.receiver != ClassObject(place.owner) for site in sites)


def _releases_through(node: Node, depth: int) -> Iterator[Node]:
    parent, call = node.parent, method_call_on(node)
    if call and call.name in python.REMOVERS:
        yield call
    elif call and call.name in ("values", "get", "setdefault"):
        yield from _releases_through(call, depth)
    elif isinstance(parent, Subscript) and parent.value is node:
        if not parent.written:
            yield from _releases_through(parent, depth)
        elif is_deleted(parent) or isinstance(parent.index, Slice) or _is_blank(parent):
            yield parent
    elif (isinstance(parent, Update) and parent.target is node and parent.operator in "-&") or (
        isinstance(parent, Call) and evaluate.foreign_name(parent.func) in python.REMOVING_FUNCTIONS
    ):
        yield parent
    elif depth < _MAX_ALIAS_DEPTH:
        for alias in _aliases(node):
            for read in flow.uses(alias):
                yield from _releases_through(read, depth + 1)


def _aliases(node: Node) -> list[Node]:
    """The variables and parameters that are given this value, or its elements in turn."""
    parent = node.parent
    if isinstance(parent, Call) and node in parent.arguments:
        found = (parameters.parameter_for(node, callee, parent) for callee in calls.callees(parent))
        return [parameter for parameter in found if parameter]
    if isinstance(parent, Loop) and isinstance(node, Call) and isinstance(parent.target, Name):
        return [parent.target]
    return [target for target in targets_of(node) if isinstance(target, Name)]


def _is_blank(target: Node) -> bool:
    """Whether an entry is set to None, or started afresh other than when it is missing."""
    value = assigned_value(target)
    is_empty = isinstance(value, Display) and not value.items
    return constant(value, ...) is None or (
        is_empty and not holders.is_lazy(target) and not _is_setup(target)
    )


def _replaces(mention: Node) -> bool:
    if not isinstance(mention, Target) or not mention.written or isinstance(mention.parent, Update):
        return False
    if is_deleted(mention):
        return True
    return not (stores.addition_to(mention) or holders.is_lazy(mention) or _is_setup(mention))


def _is_setup(target: Node) -> bool:
    """Whether this assignment makes the container in the first place."""
    scope = target.scope
    if isinstance(scope, Function) and target not in scope.bindings.get(
        getattr(target, "name", ""), ()
    ):
        on_self = isinstance(target, Attribute) and classes.class_of_self(target.value)
        is_own = on_self or isinstance(target, Subscript)
        return (scope.name in python.CONSTRUCTORS and bool(is_own)) or (
            scope.name == "__init_subclass__"
        )
    first = scope.bindings.get(getattr(target, "name", ""), [None])[0]
    return target is first and not loops_around(target)
