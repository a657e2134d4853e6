"""Every link that there may be, for an edit that has to see all uses of a value.

Inference takes what it cannot resolve for nothing. Here links go by name, among all the modules that
can run together with the edited one, and whatever could hide a link is a gap.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from leaklint.analysis.core import flow
from leaklint.analysis.core.answers import Found, Gap, found
from leaklint.analysis.core.queries import current
from leaklint.analysis.core.values import (
    Callee,
    ClassObject,
    Container,
    Foreign,
    ForeignObject,
    Frame,
    Instance,
    Package,
    Plain,
    Super,
    Tensor,
)
from leaklint.analysis.dataflow.links import (
    Links,
    field_argument,
    unknown_source,
    unread,
    unseen_callers,
    unseen_readers,
)
from leaklint.analysis.dataflow.neighbours import modules_run_with
from leaklint.analysis.infer import calls, classes, evaluate, imports
from leaklint.analysis.infer.callers import CallSite
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Class,
    Clause,
    Constant,
    Function,
    Import,
    Module,
    Name,
    Node,
    Try,
)
from leaklint.facts.syntax import call_of, constant, describe, is_deleted, is_read, uncalled
from leaklint.models import python, torch


class ClosedWorld(Links):
    def __init__(self, edited: Module) -> None:
        self._edited = edited

    @cached_property
    def modules(self) -> Found[Module]:
        near = modules_run_with(self._edited)
        loaders = (c for m in near for c in m.calls_named(*python.LOADS_CODE) if _loads_code(c))
        return found(near, near.gap, *(unread(call) for call in loaders))

    def callees(self, call: Call, frame: Frame | None) -> Found[Callee]:
        known = super().callees(call, frame)
        if not known:
            return known
        gaps = [self._decorated(callee.function) for callee in known]
        program = current().program
        own = program.project(self._edited)
        is_elsewhere = any(
            program.is_in_another_package(c.function.module.path, own) for c in known
        )
        if is_elsewhere or not self._is_surely_resolved(call, frame):
            gaps.append(Gap(call, f"`{describe(call.func)}` may be something else"))
        is_method = any(
            callee.function.owner and callee.function.name == call.name for callee in known
        )
        if not is_method or call.name == "__init__":
            return found(known, *gaps)
        others = [s.callee for method in self._methods(call.name) for s in _sites(method, [call])]
        gaps += [self._decorated(callee.function) for callee in others]
        return found((*known, *others), *gaps, self.modules.gap, self._patched(call.name))

    def calls_of(self, function: Function) -> Found[CallSite]:
        mentions: Found[Node]
        if function.is_lambda:
            mentions = found([function])
        elif function.owner is None:
            mentions = self.variable_reads(function)
        elif function.name == "__init__":
            mentions = self._constructors(function.owner)
        else:
            mentions = self.attribute_reads(function, function.owner, function.name)
        called = [call for call in map(call_of, mentions) if call]
        is_special = function.owner and function.name != "__init__" and _is_special(function.name)
        is_open = not called or is_special or len(called) < len(mentions.items)
        gaps = (
            mentions.gap,
            self._decorated(function),
            unseen_callers(function) if is_open else None,
        )
        return found(_sites(function, called), *gaps)

    def property_reads(self, function: Function) -> Found[Node]:
        reads = self.attribute_reads(function, function.owner, function.name)
        return found(reads, reads.gap, self._decorated(function))

    def variable_reads(self, binding: Node) -> Found[Node]:
        owner, name = binding.module.owners[binding], getattr(binding, "name", "")
        # An exception can pass over the assignment that would have replaced it.
        is_plain = not any(isinstance(outer, Try) for outer in binding.ancestors())
        own = flow.users(binding) if is_plain else flow.variable_reads(binding)
        if isinstance(owner, Class):
            through_objects = self.attribute_reads(binding, owner, name)
            return found((*own, *through_objects), through_objects.gap)
        scope = binding.scope if isinstance(owner, Clause) else owner
        readers = binding.module.calls_named(*python.READS_LOCALS)
        peeks: list[Node] = [call for call in readers if _peeks(call, scope)]
        if not isinstance(owner, Module):
            peeks += (a for m in self.modules for a in m.attributes.get("f_locals", ()))
            return found(own, *(_by_name(node, name) for node in peeks))
        peeks += (node for module in self.modules for node in _reads_of_any_global(module))
        elsewhere = (node for m in self.modules for node in _imports_of(owner, name, m))
        gaps = (_by_name(node, name) for node in (*peeks, *self._reflection(None, name)))
        return found((*own, *elsewhere), self.modules.gap, *gaps)

    def attribute_reads(self, write: Node, owner: Class | None, name: str) -> Found[Node]:
        is_method = isinstance(write, Function) and classes.method_kind(write) != "property"
        reads: list[Node] = [
            attribute
            for attribute in self._attributes(name)
            if is_read(attribute) and (is_method or not call_of(attribute))
        ]
        return found(reads, self._doubt_about_attribute(write, owner, name))

    def attribute_writes(self, read: Attribute) -> Found[Node]:
        name, modules = read.name, self.modules
        writes: list[Node] = [a for a in self._attributes(name) if a.written and not is_deleted(a)]
        for definition in (c for module in modules for c in module.find(Class)):
            writes += definition.bindings.get(name, ())
            built = (call for module in modules for call in module.calls.get(definition.name, ()))
            writes += filter(None, (field_argument(call, definition, name) for call in built))
        namespaces = (c for m in modules for c in m.calls_named(*python.SETS_BY_KEYWORD))
        writes += filter(None, (call.argument(None, name) for call in namespaces))
        writes += (
            b for module in modules for b in module.bindings.get(name, ()) if _is_of(read, module)
        )
        setters = (c for module in modules for c in module.calls_named("setattr", "__setattr__"))
        is_set_by_name = any(constant(c.argument(1), name) == name for c in setters)
        unknown = unknown_source(read) if is_set_by_name or not writes else None
        return found(writes, self._doubt_about_attribute(read, None, name), unknown)

    def defines_any(self, methods: frozenset[str]) -> bool:
        return any(self._methods(name) for name in methods)

    def _attributes(self, name: str) -> list[Attribute]:
        named = (a for module in self.modules for a in module.attributes.get(name, ()))
        return [attribute for attribute in named if not evaluate.foreign_name(attribute.value)]

    def _methods(self, name: str) -> list[Function]:
        bound = (b for m in self.modules for c in m.find(Class) for b in c.bindings.get(name, ()))
        return [binding for binding in bound if isinstance(binding, Function)]

    def _constructors(self, definition: Class) -> Found[Node]:
        """The callees that may run its `__init__`, and the mentions that hand the class on."""
        named = [self.variable_reads(kind) for kind in classes.with_descendants(definition)]
        mentions = [m for reads in named for m in reads if not _only_names_a_class(m)]
        return found((*mentions, *self._attributes("__init__")), *(reads.gap for reads in named))

    def _doubt_about_attribute(self, node: Node, owner: Class | None, name: str) -> Gap | None:
        """Whether code other than a plain `.name` in these modules may get at it."""
        objects = evaluate.value_of(node.value) if isinstance(node, Attribute) else ()
        definitions = [a.definition for a in objects if isinstance(a, Instance | ClassObject)]
        definitions += filter(None, [owner])
        is_ours = all(map(_is_ours, objects)) and bool(objects or owner)
        family = [kind for known in definitions for kind in classes.with_descendants(known)]
        is_intercepted = isinstance(node, Attribute) and (
            self._methods(name) or self.defines_any(python.ATTRIBUTE_HOOKS)
        )
        if not is_ours or is_intercepted or any(_is_open(kind, name) for kind in family):
            return unseen_readers(node)
        reflective = (_by_name(call, name) for call in self._reflection(family, name))
        return self.modules.gap or next(reflective, None)

    def _reflection(self, family: list[Class] | None, name: str) -> Iterator[Node]:
        """What may read an attribute of these classes, or else of a module, without naming it."""
        for module in self.modules:
            tables = module.attributes.get("__dict__", ())
            subjects: list[tuple[Node, Node]] = [(table, table.value) for table in tables]
            for call in module.calls_named(*python.READS_ATTRIBUTES):
                if not call.arguments:
                    continue
                if call.name in python.MAKES_A_READER:
                    yield call
                elif call.name != "getattr" or constant(call.argument(1), name) == name:
                    subjects.append((call, call.arguments[0]))
            yield from (node for node, subject in subjects if _may_be_of(subject, family))

    def _is_surely_resolved(self, call: Call, frame: Frame | None) -> bool:
        """Inference drops a possibility now and then, so a variable that is called is in doubt."""
        subject = call.receiver or call.func
        objects = evaluate.value_of(subject, frame)
        if not all(
            isinstance(a, Callee | ClassObject | Instance | Package | Super) for a in objects
        ):
            return False
        called = evaluate.value_of(call.func, frame)
        if all(isinstance(atom, Instance) for atom in called):  # a model, whose hooks may see it
            return not any(m.calls_named(*torch.FORWARD_HOOKS) for m in self.modules)
        if isinstance(call.func, Name):
            return all(
                isinstance(b, Function | Class | Import) for b in flow.definitions(call.func)
            )
        return isinstance(call.func, Attribute) and self._patched(call.name) is None

    def _patched(self, name: str) -> Gap | None:
        """By an assignment, or by its name as a string: in `setattr`, or a call of `type`."""
        writes: list[Node] = [
            attribute for attribute in self._attributes(name) if attribute.written
        ]
        writes += (c for module in self.modules for c in module.find(Constant) if c.value == name)
        return next((Gap(write, f"`{name}` may be replaced") for write in writes), None)

    def is_replaced(self, call: Call) -> bool:
        """Whether the project may put its own code behind what looks like a library's call."""
        if isinstance(call.func, Name) and not flow.definitions(call.func):
            return bool(
                imports.global_value(call.module, call.name)
            )  # a star import hides a builtin
        named = (a for m in self.modules for a in m.attributes.get(call.name, ()))
        if any(a.written and evaluate.foreign_name(a.value) for a in named):
            return True
        bases = (b for m in self.modules for c in m.find(Class) for b in classes.foreign_bases(c))
        return call.name in python.LOGGING_METHODS and any(b.startswith("logging.") for b in bases)

    def _decorated(self, function: Function) -> Gap | None:
        names = {evaluate.foreign_name(uncalled(decorator)) for decorator in function.decorators}
        is_plain = names <= python.PLAIN_DECORATORS | torch.GRAD_SWITCHES.keys()
        return None if is_plain else Gap(function, f"`{function.name}` is decorated")


def _sites(function: Function, called: list[Call]) -> list[CallSite]:
    owner, sites = function.owner, []
    for call in called:
        known = [c for c in calls.callees(call) if c.function is function]
        is_bound = owner is not None and classes.method_kind(function) != "static"
        guess = Callee(function, Instance(owner) if owner and is_bound else None)
        sites.append(CallSite(call, known[0] if known else guess))
    return sites


def _is_special(method: str) -> bool:
    """Whether Python or torch calls it without naming it."""
    return (
        method.endswith("__") or method in torch.MODULE_METHODS or current().models.is_step(method)
    )


def _is_ours(atom: object) -> bool:
    """Whether no code but the project's reads the attributes that the project gives it."""
    if isinstance(atom, ForeignObject):
        return atom.name in python.NAMESPACES or atom.name.startswith("torch.nn.")
    return isinstance(atom, Instance | ClassObject | Package) or atom == Plain(None)


def _is_open(definition: Class, name: str) -> bool:
    """Whether a library may read the attribute: as a base class, a decorator, or torch a buffer."""
    program = current().program
    own = program.project(definition.module)
    ancestry = classes.ancestry(definition)
    bases = (b for b in classes.foreign_bases(definition) if b not in python.PLAIN_BASES)
    decorators = {evaluate.foreign_name(uncalled(d)) for base in ancestry for d in base.decorators}
    registered = (
        constant(call.argument(0, "name"), name) for call in classes.registrations(definition)
    )
    return (
        any(not base.startswith("torch.nn.") for base in bases)
        or any(program.is_in_another_package(base.module.path, own) for base in ancestry)
        or not decorators <= python.PLAIN_DECORATORS
        or name in registered
        or own.is_installed
    )


def _may_be_of(subject: Node, family: list[Class] | None) -> bool:
    def may_be(atom: object) -> bool:
        if isinstance(atom, Instance | ClassObject):
            return any(classes.are_related(atom.definition, kind) for kind in family or ())
        if isinstance(atom, ForeignObject):
            return family is not None and (
                not family or current().models.is_module_class(atom.name)
            )
        if isinstance(atom, Package):
            return family is None
        return not isinstance(atom, Foreign | Plain | Container | Tensor)

    objects = evaluate.value_of(subject)
    return not objects or any(map(may_be, objects))


def _by_name(node: Node, name: str) -> Gap:
    return Gap(node, f"`{describe(node)}` may read `{name}` without naming it")


def _peeks(call: Call, scope: Node) -> bool:
    is_of_an_object = call.name == "vars" and bool(call.arguments)
    return (
        not call.receiver
        and not is_of_an_object
        and scope.contains(call)
        and (call.scope is scope or call.name in python.LOADS_CODE)
    )


def _loads_code(call: Call) -> bool:
    return call.name not in ("eval", "exec") or call.receiver is None


def _reads_of_any_global(module: Module) -> list[Node]:
    named = [a for name in python.GLOBAL_TABLES for a in module.attributes.get(name, ())]
    tables = [a for a in named if a.name != "modules" or evaluate.foreign_name(a) == "sys.modules"]
    mains = [node for node in module.find(Import) if node.source == "__main__"]
    return [*module.calls.get("globals", ()), *tables, *mains]


def _imports_of(home: Module, name: str, module: Module) -> Iterator[Node]:
    """The imports and expressions through which another module gets at a global."""
    yield from (a for a in module.attributes.get(name, ()) if is_read(a) and _is_of(a, home))
    for node in module.find(Import) if module is not home else ():
        if home.path in imports.files_run_by(node)[:1]:
            yield from [node] if node.member == name else ()
            yield from module.reads.get(name, ()) if node.name == "*" else ()


def _is_of(attribute: Attribute, module: Module) -> bool:
    """Whether it may be a global of this module."""
    objects = evaluate.value_of(attribute.value)
    return any(isinstance(atom, Package) for atom in objects) and (attribute.module is not module)


def _only_names_a_class(mention: Node) -> bool:
    """As a base, in an annotation or in `isinstance`, or for one of its attributes."""
    parent = mention.parent
    is_annotation = any(
        getattr(outer, field, None) and getattr(outer, field).contains(mention)
        for outer in mention.ancestors()
        for field in ("annotation", "returns")
    )
    is_tested = isinstance(parent, Call) and parent.name in ("isinstance", "super")
    return is_annotation or is_tested or isinstance(parent, Class | Attribute | Import)
