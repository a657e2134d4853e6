"""Where a container lives, how long that is, and whether it is bounded or weak."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from leaklint.analysis.core import flow
from leaklint.analysis.core.queries import query
from leaklint.analysis.core.values import (
    Atom,
    ClassObject,
    Container,
    ForeignObject,
    Frame,
    Instance,
    Package,
    Plain,
    Unknown,
    atoms,
)
from leaklint.analysis.infer import calls, classes, evaluate, imports
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Choice,
    Class,
    Constant,
    Function,
    Import,
    Module,
    Name,
    Node,
    Operation,
    Parameter,
    Scope,
    Subscript,
    Update,
)
from leaklint.facts.syntax import (
    assigned_value,
    conditions,
    constant,
    describe,
    loops_around,
    returned_values,
)
from leaklint.models import python


class Lifetime(IntEnum):
    CALL = 0
    INSTANCE = 1
    PROCESS = 2


@dataclass(frozen=True)
class Place:
    """A variable of a function or module, or an attribute of a class or of its instances.

    A name that starts with a dot is an attribute of objects whose class is not known.
    """

    owner: Scope
    name: str

    @property
    def label(self) -> str:
        return (
            f"{self.owner.name}.{self.name}"
            if isinstance(self.owner, Class)
            else self.name.lstrip(".")
        )

    def matches(self, other: Place) -> bool:
        if isinstance(self.owner, Class) and isinstance(other.owner, Class):
            return self.name == other.name and classes.are_related(self.owner, other.owner)
        is_on_anything = self.name.startswith(".") or other.name.startswith(".")
        return self == other or (is_on_anything and self.name.lstrip(".") == other.name.lstrip("."))


@dataclass(frozen=True)
class Holder:
    place: Place
    lifetime: Lifetime
    #: The name or attribute that stands for the place itself, outside any subscript.
    base: Node
    frame: Frame | None = None

    @property
    def containers(self) -> list[Container]:
        return atoms(evaluate.value_of(self.base, self.frame), Container)

    @property
    def is_parameter(self) -> bool:
        bindings = self.place.owner.bindings.get(self.place.name, ())
        is_rebound = isinstance(self.base, Name) and self.base.written
        return not is_rebound and any(isinstance(binding, Parameter) for binding in bindings)

    @property
    def is_own_variable(self) -> bool:
        """Whether it is a variable of the very code that uses it here, not one that is handed in."""
        base = self.base
        return isinstance(base, Name) and self.place.owner is base.scope and not self.is_parameter

    @property
    def origin(self) -> Node | None:
        """Where the container is made."""
        found = self.containers
        return found[0].site if found else None

    @property
    def is_unbounded_container(self) -> bool:
        """Whether it is known to be a list, set or dict with strong references and no limit."""
        value = evaluate.value_of(self.base, self.frame)
        if any(not isinstance(atom, Container | Plain | Unknown) for atom in value):
            return False
        return bool(self.containers) and not any(map(_is_limited, self.containers))


@query(unknown=None)
def holder_of(node: Node, frame: Frame | None = None) -> Holder | None:
    """The place that holds what this expression gives: `a.b` for `a.b[key]`, past any alias."""
    match node:
        case Subscript(value=outer):
            return holder_of(outer, frame)
        case Call(receiver=Node() as outer) if node.name in ("setdefault", "get"):
            return holder_of(outer, frame)
        case Call():
            return _behind_getter(node, frame)
        case Name():
            return _variable(node, frame)
        case Attribute():
            owners = evaluate.value_of(node.value, frame)
            return next(filter(None, (_attribute(o, node, frame) for o in owners)), None)
    return None


def _behind_getter(call: Call, frame: Frame | None) -> Holder | None:
    """`self.state()`, where that only returns `self._state`."""
    is_own = call.receiver is not None and classes.class_of_self(call.receiver)
    found = calls.callees(call, frame) if is_own else ()
    results = returned_values(found[0].function) if len(found) == 1 else []
    if len(results) != 1 or not isinstance(results[0], Attribute):
        return None
    return holder_of(results[0], calls.enter(found[0], call, frame))


def _variable(name: Name, frame: Frame | None) -> Holder | None:
    owner, bindings = name.module.owners[name], flow.sources(name)
    if not isinstance(owner, Scope):
        return None
    if len(bindings) == 1 and not name.written:
        source = assigned_value(bindings[0])
        if source and (aliased := holder_of(source, frame)):
            return aliased
        if isinstance(bindings[0], Parameter) and _has_mutable_default(bindings[0]):
            return Holder(Place(owner, name.name), Lifetime.PROCESS, name, frame)
    if isinstance(owner, Function) and not any(isinstance(b, Import) for b in bindings):
        return Holder(Place(owner, name.name), Lifetime.CALL, name, frame)
    return Holder(Place(*imports.defining_module(owner, name.name)), Lifetime.PROCESS, name, frame)


def _has_mutable_default(parameter: Parameter) -> bool:
    return parameter.default is not None and bool(
        atoms(evaluate.value_of(parameter.default), Container)
    )


def _attribute(owner: Atom, node: Attribute, frame: Frame | None) -> Holder | None:
    name = node.name
    match owner:
        case Package() if module := imports.module_of(owner):
            place = Place(*imports.defining_module(module, name))
            return Holder(place, Lifetime.PROCESS, node, frame)
        case ClassObject(definition):
            return Holder(Place(_declarer(definition, name), name), Lifetime.PROCESS, node, frame)
        case Instance(definition, site):
            is_rebound = node.written and not isinstance(node.parent, Update)
            is_shared = (not is_rebound and is_class_level(definition, name)) or (
                site and _is_permanent(site)
            )
            lifetime = Lifetime.PROCESS if is_shared else Lifetime.INSTANCE
            return Holder(Place(_declarer(definition, name), name), lifetime, node, frame)
        case ForeignObject(site=site) if _is_permanent(site):
            return Holder(Place(site.module, f".{name}"), Lifetime.PROCESS, node, frame)
        case ForeignObject():
            return Holder(Place(node.module, f".{name}"), Lifetime.INSTANCE, node, frame)
    return None


def is_class_level(definition: Class, name: str) -> bool:
    """Whether `self.name` is the class's own, shared by all of its instances."""
    values = [assigned_value(binding) for binding in classes.member(definition, name)]
    writes = classes.attribute_writes(definition, name)
    return all(isinstance(write.parent, Update) for write in writes) and any(
        value is not None
        and not isinstance(value, Constant)
        and not (isinstance(value, Call) and value.name in ("field", "Field"))
        for value in values
    )


def _declarer(definition: Class, name: str) -> Class:
    """The furthest ancestor that sets the attribute."""
    for base in reversed(classes.ancestry(definition)):
        written = (a.written for a in classes.own_attributes(base).get(name, ()))
        if name in base.bindings or any(written):
            return base
    return definition


def _is_permanent(site: Node) -> bool:
    is_at_top = isinstance(site.scope, Module | Class) and not loops_around(site)
    return is_at_top and isinstance(site, Call)


def _is_limited(container: Container) -> bool:
    site = container.site
    if not isinstance(site, Call):
        return False
    name = evaluate.foreign_name(site.func)
    if name == "collections.deque":
        return constant(site.argument(1, "maxlen"), site.argument(1, "maxlen")) is not None
    if name == "collections.defaultdict":
        return evaluate.foreign_name(site.argument(0)) in python.WEAK_CONTAINERS or any(
            "maxlen" in call.keywords for call in site.find(Call)
        )
    return name.startswith("queue.")


def is_lazy(target: Node) -> bool:
    """Whether it is assigned only when it is missing: `if self.items is None: self.items = []`."""
    for test, outcome in conditions(target):
        if isinstance(test, Call) and test.name == "hasattr" and not outcome:
            return True
        if isinstance(test, Choice) and outcome:  # `if self.buffer is None or it has another shape`
            test = test.options[0]
        if not outcome and describe(test) == describe(target) != "…":
            return True
        if isinstance(test, Operation) and test.operator == ("is" if outcome else "is not"):
            if describe(test.operands[0]) == describe(target):
                return True
        elif isinstance(test, Operation) and test.operator == ("not in" if outcome else "in"):
            return True
    return False
