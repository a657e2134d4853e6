"""Making a container weak or bounded, where every use of it allows that."""

from __future__ import annotations

from leaklint.analysis import places
from leaklint.analysis.dataflow.holders import Place
from leaklint.facts.nodes import (
    Assign,
    Call,
    Class,
    Display,
    If,
    Node,
    Operation,
    Subscript,
    Target,
)
from leaklint.facts.syntax import assigned_value
from leaklint.fix import names
from leaklint.fix.editor import CannotEdit, Editor

WEAK_KINDS = {"dict": "WeakValueDictionary", "list": "WeakValueDictionary", "set": "WeakSet"}


def is_tested(mention: Node) -> bool:
    parent = mention.parent
    return isinstance(parent, If) or (isinstance(parent, Operation) and parent.operator == "not")


def all_mentions(place: Place) -> list[Node]:
    if not places.are_all_mentions_known(place) or places.reads_by_name(place):
        raise CannotEdit
    found = [m for m in places.mentions(place) if isinstance(m, Target)]
    declared = place.owner.bindings.get(place.name, []) if isinstance(place.owner, Class) else []
    return list(dict.fromkeys([*declared, *found]))


def remake(
    editor: Editor, target: Node, kind: str, arguments: str = "", is_keyed: bool = False
) -> None:
    """Replace the `[]` or `dict()` that a target is given, and the type in its annotation."""
    value, writer = assigned_value(target), target.parent
    is_empty = (isinstance(value, Display) and not value.items) or (
        isinstance(value, Call) and not value.arguments and value.name in WEAK_KINDS
    )
    if not (value and is_empty and isinstance(writer, Assign) and len(writer.targets) == 1):
        raise CannotEdit
    name = names.spelled(editor, kind, value)
    editor.replace(value, f"{name}({arguments})")
    if writer.annotation:
        parts = writer.annotation.find(Node)
        old = next((n for n in parts if getattr(n, "name", "").lower() in WEAK_KINDS), None)
        if old is None:
            raise CannotEdit
        editor.replace(old, name)
        if is_keyed and isinstance(old.parent, Subscript) and old.parent.value is old:
            editor.before(old.parent.index, "int, ")
