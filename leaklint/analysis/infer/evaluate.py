"""The value of an expression."""

from __future__ import annotations

from leaklint.analysis.core.merges import Contents, Merge
from leaklint.analysis.core.queries import query
from leaklint.analysis.core.values import (
    NOTHING,
    PLAIN,
    UNKNOWN,
    Callee,
    Foreign,
    ForeignObject,
    Frame,
    Plain,
    Value,
    atoms,
    join,
    known_constant,
)
from leaklint.analysis.infer import calls, containers, members, tensors, variables
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Call,
    Choice,
    Comprehension,
    Constant,
    Display,
    Function,
    Name,
    Node,
    Operation,
    Slice,
    Starred,
    Subscript,
    Text,
)
from leaklint.facts.syntax import describe


@query(unknown=UNKNOWN, on_cycle=NOTHING)
def value_of(node: Node, frame: Frame | None = None) -> Value:
    """What an expression may be: in one call of its function, or with no frame in any."""
    match node:
        case Name():
            return variables.name_value(node, frame)
        case Attribute():
            return members.attribute_value(node, frame)
        case Call():
            return calls.call_value(node, frame)
        case Constant():
            return (Plain(node.value),)
        case Subscript():
            return containers.subscript_value(node, frame)
        case Operation():
            return tensors.operation_value(node, node.operator, node.operands, frame)
        case Choice():
            return join(value_of(option, frame) for option in _live_options(node, frame))
        case Display() | Comprehension():
            return (containers.written_out(node, frame),)
        case Starred():
            return containers.element(value_of(node.value, frame))
        case Function():
            return (Callee(node, closure=frame),)
        case Assign(value=Node() as value):
            return value_of(value, frame)
        case Contents():
            return value_of(node.parts[0], frame)
        case Merge():
            return variables.bound_value(node, frame)
        case Text() | Slice():
            return PLAIN
    return UNKNOWN


def _live_options(choice: Choice, frame: Frame | None) -> list[Node]:
    if isinstance(choice.test, Name) and frame is not None:
        outcome = known_constant(value_of(choice.test, frame))
        if outcome is not ...:
            return [choice.options[0 if outcome else 1]]
    return choice.options


def foreign_name(node: Node | None) -> str:
    """The dotted name of an imported thing or a builtin, whatever it is called here; else ''.

    Cheap, since it follows only names that lead straight to an import.
    """
    root = node
    while isinstance(root, Attribute):
        root = root.value
    if node is None or not isinstance(root, Name) or not variables.is_static(root):
        return ""
    for atom in value_of(node):
        if isinstance(atom, Foreign):
            return atom.name
    return ""


def made_by(node: Node, frame: Frame | None = None) -> set[str]:
    """The foreign classes or functions of which this expression may be the result."""
    return {atom.name for atom in value_of(node, frame) if isinstance(atom, ForeignObject)}


def is_one_of(function: Node, names: tuple[str, ...]) -> bool:
    """Whether an expression is a function that the settings name, in full or by its last parts."""
    if not names:
        return False
    spellings = [describe(function), foreign_name(function)]
    for callee in atoms(value_of(function), Callee):
        spellings.append(f"{callee.function.module.name}.{callee.function.qualified_name}")
    return any(f".{spelling}".endswith(f".{name}") for spelling in spellings for name in names)
