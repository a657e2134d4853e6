"""Making a container weak or bounded, where every use of it allows that."""

from __future__ import annotations

from leaklint_rules.holders.growth import Growth

from leaklint.analysis import callers, classes, evaluate, releases
from leaklint.analysis.lifetime.handovers import Kept
from leaklint.analysis.lifetime.holders import Holder, Place
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Call,
    Class,
    Clause,
    Display,
    If,
    Loop,
    Module,
    Node,
    Operation,
    Subscript,
    Target,
)
from leaklint.facts.syntax import assigned_value, constant, method_call_on
from leaklint.findings import Fix
from leaklint.fix import names
from leaklint.fix.editor import CannotEdit, Editor
from leaklint.models import words

_WEAK_KINDS = {"dict": "WeakValueDictionary", "list": "WeakValueDictionary", "set": "WeakSet"}
_WEAK_METHODS = {
    "dict": words("clear get items keys pop setdefault values"),
    "list": words("clear"),
    "set": words("add clear discard remove"),
}
_ITERATORS = words("all any enumerate list max min sorted sum tuple")


def weakly_held(definition: Class, kept: Kept, holder: Holder) -> Fix | None:
    """A list becomes a weak dict by `id`, which keeps its order as a weak set would not."""
    place, store = holder.place, kept.store
    kinds = {container.kind for container in holder.containers}
    is_shared = isinstance(place.owner, Module) or place.name in place.owner.bindings
    if len(kinds) != 1 or not is_shared or kept.reference.kind != "itself":
        return None
    if kept.reference.node is not store.value or not _is_held_elsewhere(definition):
        return None
    (kind,) = kinds
    editor = Editor(store.node.module)
    for mention in _all_mentions(place):
        if mention is store.holder:
            _add_weakly(editor, kept, kind)
        elif getattr(mention, "written", False):
            _remake(editor, mention, f"weakref.{_WEAK_KINDS[kind]}", is_keyed=kind == "list")
        elif _is_iterated(mention):
            if kind == "list":
                editor.chain(mention, ".values()")
        elif not _works_when_weak(mention, kind, store.node):
            return None
    return editor.fix(
        f"hold the instances in `{place.label}` weakly",
        "an instance that nothing else holds drops out of it"
        + (", and it is now a dict by `id`" if kind == "list" else ""),
    )


def _is_held_elsewhere(definition: Class) -> bool:
    """Whether its instances can be weakly referenced, and are not built only to be registered."""
    family = [*classes.ancestry(definition), *classes.heirs(definition)]
    native = {"builtins.tuple", "builtins.int", "builtins.bytes", "typing.NamedTuple", "?"}
    if native & set(classes.foreign_bases(definition)) or any(
        "__slots__" in kind.bindings or kind.decorators for kind in family
    ):
        return False
    for built in (call for kind in family for call in callers.constructions(kind)):
        while following := method_call_on(built):
            built = following
        if built.statement is built or isinstance(built.parent, Attribute):
            return False
    return True


def _add_weakly(editor: Editor, kept: Kept, kind: str) -> None:
    store, call = kept.store, kept.store.node
    if kind != "list":
        return
    if not isinstance(call, Call) or call.name != "append" or call.statement is not call:
        raise CannotEdit
    instance, whole = editor.text(store.value), editor.span(call)
    _, _, line, column = editor.span(store.holder)
    editor.replace_span(whole._replace(line=line, column=column), f"[id({instance})] = {instance}")


def _is_iterated(mention: Node) -> bool:
    parent = mention.parent
    if isinstance(parent, Call):
        is_builtin = evaluate.foreign_name(parent.func).startswith("builtins.")
        return is_builtin and parent.name in _ITERATORS and parent.argument(0) is mention
    return isinstance(parent, Clause) or (isinstance(parent, Loop) and parent.target is not None)


def _works_when_weak(mention: Node, kind: str, store: Node) -> bool:
    parent, call = mention.parent, method_call_on(mention)
    if call:
        return call.name in _WEAK_METHODS[kind] and call.name not in ("add", "setdefault")
    if isinstance(parent, Subscript):
        return kind == "dict" and parent.value is mention and not assigned_value(parent)
    if isinstance(parent, Call):
        # Beside the store, its length numbers the instances, and the numbers would repeat.
        return parent.name == "len" and mention.scope is not store.scope
    is_searched = isinstance(parent, Operation) and parent.operator in ("in", "not in")
    return _is_tested(mention) or (is_searched and kind != "list")


def _is_tested(mention: Node) -> bool:
    parent = mention.parent
    return isinstance(parent, If) or (isinstance(parent, Operation) and parent.operator == "not")


def bounded(grown: Growth) -> Fix | None:
    """A list of which only the last entries are ever read keeps only those."""
    store, editor = grown.store, Editor(grown.store.node.module)
    if not isinstance(store.node, Call) or store.node.name != "append":
        return None
    made, depths = [], []
    for mention in _all_mentions(grown.holder.place):
        parent, call = mention.parent, method_call_on(mention)
        index = constant(parent.index) if isinstance(parent, Subscript) else None
        if getattr(mention, "written", False):
            made.append(mention)
        elif isinstance(index, int) and index < 0:
            depths.append(-index)
        elif not _is_tested(mention) and not (call and call.name == "append"):
            return None
    if not depths or not made:
        return None
    for target in made:
        _remake(editor, target, "collections.deque", f"maxlen={max(depths)}")
    kept = "entry" if max(depths) == 1 else f"{max(depths)} entries"
    return editor.fix(
        f"keep only the last {kept} of `{grown.holder.place.label}`",
        "code that was not read finds the earlier ones gone",
    )


def _all_mentions(place: Place) -> list[Node]:
    if not releases.are_all_mentions_known(place) or releases.reads_by_name(place):
        raise CannotEdit
    found = [m for m in releases.mentions(place) if isinstance(m, Target)]
    declared = place.owner.bindings.get(place.name, []) if isinstance(place.owner, Class) else []
    return list(dict.fromkeys([*declared, *found]))


def _remake(
    editor: Editor, target: Node, kind: str, arguments: str = "", is_keyed: bool = False
) -> None:
    """Replace the `[]` or `dict()` that a target is given, and the type in its annotation."""
    value, writer = assigned_value(target), target.parent
    is_empty = (isinstance(value, Display) and not value.items) or (
        isinstance(value, Call) and not value.arguments and value.name in _WEAK_KINDS
    )
    if not (value and is_empty and isinstance(writer, Assign) and len(writer.targets) == 1):
        raise CannotEdit
    name = names.spelled(editor, kind, value)
    editor.replace(value, f"{name}({arguments})")
    if writer.annotation:
        parts = writer.annotation.find(Node)
        old = next((n for n in parts if getattr(n, "name", "").lower() in _WEAK_KINDS), None)
        if old is None:
            raise CannotEdit
        editor.replace(old, name)
        if is_keyed and isinstance(old.parent, Subscript) and old.parent.value is old:
            editor.before(old.parent.index, "int, ")
