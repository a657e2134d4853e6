"""Lowers libcst's expressions."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from leaklint.facts import forms
from leaklint.facts import nodes as n
from leaklint.facts.nodes import N, Node

_KEYWORD_CONSTANTS = {"True": True, "False": False, "None": None}
_OPERATORS = {
    "Add": "+", "Subtract": "-", "Multiply": "*", "Divide": "/", "FloorDivide": "//",
    "Modulo": "%", "Power": "**", "MatrixMultiply": "@", "LeftShift": "<<", "RightShift": ">>",
    "BitAnd": "&", "BitOr": "|", "BitXor": "^", "BitInvert": "~", "Minus": "-", "Plus": "+",
    "Not": "not", "Equal": "==", "NotEqual": "!=", "LessThan": "<", "LessThanEqual": "<=",
    "GreaterThan": ">", "GreaterThanEqual": ">=", "In": "in", "NotIn": "not in", "Is": "is",
    "IsNot": "is not",
}  # fmt: skip
_DISPLAYS: dict[type, n.ContainerKind] = {
    cst.List: "list", cst.Set: "set", cst.Tuple: "tuple", cst.Dict: "dict",
    cst.ListComp: "list", cst.SetComp: "set", cst.GeneratorExp: "generator", cst.DictComp: "dict",
}  # fmt: skip


def operator_symbol(operator: cst.CSTNode) -> str:
    return _OPERATORS[type(operator).__name__.removesuffix("Assign")]


class ExpressionLowering:
    """Has a method `_Kind` for each kind of libcst node that it understands."""

    def __init__(self, origins: dict[Node, cst.CSTNode] | None) -> None:
        self._origins = origins
        self._methods: dict[type, Callable[[Any], Node]] = {}

    def lower(self, source: cst.CSTNode) -> Node:
        kind = type(source)
        method = self._methods.get(kind)
        if method is None:
            method = self._methods[kind] = getattr(self, f"_{kind.__name__}", self._opaque)
        return self.mark(method(source), source)

    def mark(self, node: N, source: cst.CSTNode) -> N:
        if self._origins is not None:
            self._origins.setdefault(node, source)
        return node

    def optional(self, source: cst.CSTNode | None) -> Node | None:
        return None if source is None else self.lower(source)

    def target(self, source: cst.CSTNode) -> Node:
        return forms.written(self.lower(source))

    def parameters(self, source: cst.Parameters) -> list[n.Parameter]:
        groups: list[tuple[Any, Sequence[object]]] = [
            ("positional", (*source.posonly_params, *source.params)),
            ("*", (source.star_arg,)),
            ("keyword", source.kwonly_params),
            ("**", (source.star_kwarg,)),
        ]
        return [
            self.mark(
                n.Parameter(
                    p.name.value, kind, self.optional(p.annotation), self.optional(p.default)
                ),
                p.name,
            )
            for kind, group in groups
            for p in group
            if isinstance(p, cst.Param)
        ]

    def _opaque(self, source: cst.CSTNode) -> Node:
        parts, pending = [], list(reversed(source.children))
        while pending:
            child = pending.pop()
            if isinstance(child, cst.BaseExpression):
                parts.append(self.lower(child))
            else:
                pending += reversed(child.children)
        return n.Opaque(parts)

    def _Name(self, source: cst.Name) -> Node:
        if source.value in _KEYWORD_CONSTANTS:
            return n.Constant(_KEYWORD_CONSTANTS[source.value])
        return n.Name(source.value)

    def _Attribute(self, source: cst.Attribute) -> Node:
        return n.Attribute(self.lower(source.value), source.attr.value)

    def _Subscript(self, source: cst.Subscript) -> Node:
        value = self.lower(source.value)
        parts = [self.lower(element.slice) for element in source.slice]
        has_comma = isinstance(source.slice[0].comma, cst.Comma)
        is_tuple = has_comma or isinstance(parts[0], n.Starred)
        return n.Subscript(value, n.Display("tuple", parts) if is_tuple else parts[0])

    def _Slice(self, source: cst.Slice) -> Node:
        return n.Slice(*map(self.optional, (source.lower, source.upper, source.step)))

    def _Index(self, source: cst.Index) -> Node:
        return n.Starred(self.lower(source.value)) if source.star else self.lower(source.value)

    def _Element(self, source: cst.Element) -> Node:
        return self.lower(source.value)

    def _Annotation(self, source: cst.Annotation) -> Node:
        return self.lower(source.annotation)

    def _Await(self, source: cst.Await) -> Node:
        return self.lower(source.expression)

    def _Integer(self, source: cst.Integer | cst.Float | cst.Imaginary) -> Node:
        return forms.literal(_evaluated(source.value))

    _Float = _Imaginary = _Integer

    def _Ellipsis(self, source: cst.Ellipsis) -> Node:
        return n.Constant(...)

    def _SimpleString(self, source: cst.CSTNode) -> Node:
        pieces = _pieces(source)
        if all(isinstance(piece, cst.SimpleString) for piece in pieces):
            contents = [_content(piece) for piece in pieces]
            return forms.literal(contents[0][:0].join(contents))
        start, fields = "", list[Node]()
        for part in (part for piece in pieces for part in getattr(piece, "parts", [piece])):
            if hasattr(part, "expression"):
                start += "=" if part.equal and not fields else ""
                fields += self._opaque(part).children()
            elif not fields:
                start += _content(part) if isinstance(part, cst.SimpleString) else part.value
        return forms.text(fields, start)

    _ConcatenatedString = _FormattedString = _TemplatedString = _SimpleString

    def _Call(self, source: cst.Call) -> Node:
        return n.Call(
            self.lower(source.func),
            [self._Arg(argument) for argument in source.args],
            [argument.keyword.value if argument.keyword else None for argument in source.args],
        )

    def _Arg(self, source: cst.Arg) -> Node:
        value = self.lower(source.value)
        return n.Starred(value, source.star == "**") if source.star else value

    def _StarredElement(self, source: cst.StarredElement) -> Node:
        return n.Starred(self.lower(source.value))

    def _StarredDictElement(self, source: cst.StarredDictElement) -> Node:
        return n.Starred(self.lower(source.value), double=True)

    def _DictElement(self, source: cst.DictElement | cst.DictComp) -> Node:
        return n.Pair(self.lower(source.key), self.lower(source.value))

    def _BinaryOperation(self, source: cst.BinaryOperation) -> Node:
        operands = [self.lower(source.left), self.lower(source.right)]
        return n.Operation(operator_symbol(source.operator), operands)

    def _UnaryOperation(self, source: cst.UnaryOperation) -> Node:
        return forms.unary(operator_symbol(source.operator), self.lower(source.expression))

    def _Comparison(self, source: cst.Comparison) -> Node:
        operands = [source.left, *(part.comparator for part in source.comparisons)]
        symbol = operator_symbol(source.comparisons[0].operator)
        return n.Operation(symbol, [self.lower(operand) for operand in operands])

    def _BooleanOperation(self, source: cst.BooleanOperation) -> Node:
        options = [self.lower(source.left), self.lower(source.right)]
        return n.Choice("or" if isinstance(source.operator, cst.Or) else "and", None, options)

    def _IfExp(self, source: cst.IfExp) -> Node:
        options = [self.lower(source.body), self.lower(source.orelse)]
        return n.Choice("if", self.lower(source.test), options)

    def _List(self, source: cst.List | cst.Set | cst.Tuple | cst.Dict) -> Node:
        return n.Display(_DISPLAYS[type(source)], [self.lower(item) for item in source.elements])

    _Set = _Tuple = _Dict = _List

    def _ListComp(
        self, source: cst.ListComp | cst.SetComp | cst.GeneratorExp | cst.DictComp
    ) -> Node:
        clauses = []
        clause: cst.CompFor | None = source.for_in
        while clause is not None:
            conditions = [self.lower(condition.test) for condition in clause.ifs]
            clauses.append(
                n.Clause(self.lower(clause.iter), self.target(clause.target), conditions)
            )
            clause = clause.inner_for_in
        if isinstance(source, cst.DictComp):
            return n.Comprehension("dict", clauses, self._DictElement(source))
        return n.Comprehension(_DISPLAYS[type(source)], clauses, self.lower(source.elt))

    _SetComp = _GeneratorExp = _DictComp = _ListComp

    def _Lambda(self, source: cst.Lambda) -> Node:
        return forms.anonymous(self.parameters(source.params), self.lower(source.body))

    def _NamedExpr(self, source: cst.NamedExpr) -> Node:
        return n.Assign([self.target(source.target)], self.lower(source.value))

    def _Yield(self, source: cst.Yield) -> Node:
        if isinstance(source.value, cst.From):
            return n.Yield(self.lower(source.value.item), delegates=True)
        return n.Yield(self.optional(source.value), delegates=False)


def _evaluated(text: str) -> Any:
    if text.isdigit() and len(text) < 20:
        return int(text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an invalid escape is not ours to report
            return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


def _pieces(source: cst.CSTNode) -> list[Any]:
    """The strings that are written side by side."""
    pieces = []
    while isinstance(source, cst.ConcatenatedString):
        pieces.append(source.left)
        source = source.right
    return [*pieces, source]


def _content(source: cst.SimpleString) -> Any:
    is_plain = not source.prefix and "\\" not in source.value
    return source.raw_value if is_plain else _evaluated(source.value)
