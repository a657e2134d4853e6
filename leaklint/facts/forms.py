"""How some syntax becomes facts, whichever parser has read it."""

from __future__ import annotations

from leaklint.facts import nodes as n
from leaklint.facts.nodes import Node

#: Only short strings can be names, keys or modes; docstrings would just take up room.
_LONGEST_STRING = 100


def written(node: Node) -> Node:
    if isinstance(node, n.Target):
        node.written = True
    else:
        for child in node.children():
            written(child)
    return node


def literal(value: object) -> Node:
    if isinstance(value, (str, bytes)) and len(value) > _LONGEST_STRING:
        return n.Text([])
    return n.Constant(value)


def text(fields: list[Node], start: str) -> Node:
    return n.Text(fields, start if start.isidentifier() else "")


def unary(operator: str, operand: Node) -> Node:
    if operator == "-" and isinstance(operand, n.Constant) and isinstance(operand.value, int):
        return n.Constant(-operand.value)
    return n.Operation(operator, [operand])


def anonymous(parameters: list[n.Parameter], value: Node) -> Node:
    return n.Function("<lambda>", n.Block([n.Jump("return", value)]), [], parameters)


def plain_import(dotted: str, alias: str | None) -> Node:
    top = dotted.partition(".")[0]
    return n.Import(alias, dotted) if alias else n.Import(top, top)
