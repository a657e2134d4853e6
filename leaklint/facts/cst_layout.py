"""Reads each node's `Layout` from libcst's tree."""

from __future__ import annotations

import libcst as cst
from libcst.metadata import PositionProvider

from leaklint.facts.layout import Layout
from leaklint.findings import Span


class LayoutReader:
    def __init__(self, tree: cst.Module) -> None:
        self._indent = tree.default_indent
        self._ranges = cst.MetadataWrapper(tree, unsafe_skip_copy=True).resolve(PositionProvider)
        self._awaited: set[cst.CSTNode] = set()
        self._positional_only: set[cst.CSTNode] = set()
        self._parameters: dict[cst.CSTNode, cst.Param] = {}
        #: The statements that have their lines to themselves, each with the comment after it.
        self._alone: dict[cst.CSTNode, cst.Comment | None] = {}
        for node in self._ranges:
            self._note(node)

    def _note(self, node: cst.CSTNode) -> None:
        match node:
            case cst.Await():
                self._awaited.add(node.expression)
            case cst.Parameters():
                self._positional_only.update(parameter.name for parameter in node.posonly_params)
            case cst.Param():
                self._parameters[node.name] = node
            case cst.SimpleStatementLine(body=[only]) if not isinstance(
                only.semicolon, cst.Semicolon
            ):
                parts = (
                    [only, only.value]
                    if isinstance(only, cst.Expr) and not only.value.lpar
                    else [only]
                )
                self._alone.update(dict.fromkeys(parts, node.trailing_whitespace.comment))
            case cst.IndentedBlock() | cst.Module():
                compound = (s for s in node.body if isinstance(s, cst.BaseCompoundStatement))
                self._alone.update(dict.fromkeys(compound))

    def layout(self, node: cst.CSTNode) -> Layout:
        comment, parameter = self._alone.get(node), self._parameters.get(node)
        pieces = map(self._span, _string_pieces(node))
        return Layout(
            self._span(node),
            node,
            outer=self._with_parentheses(node),
            with_comma=self._with_comma(parameter) if parameter else None,
            is_positional_only=node in self._positional_only,
            has_own_lines=node in self._alone,
            comment=self._span(comment) if comment else None,
            is_awaited=node in self._awaited,
            long_strings=tuple(piece for piece in pieces if piece.end_line > piece.line),
            indent=self._indent,
        )

    def _with_parentheses(self, node: cst.CSTNode) -> Span | None:
        if isinstance(node, cst.BaseExpression) and node.lpar:
            return self._span(node.lpar[0], node.rpar[-1])
        return None

    def _with_comma(self, parameter: cst.Param) -> Span:
        comma = parameter.comma
        if not isinstance(comma, cst.Comma):
            return self._span(parameter)
        is_inline = isinstance(comma.whitespace_after, cst.SimpleWhitespace)
        return self._span(parameter, comma.whitespace_after if is_inline else comma)

    def _span(self, first: cst.CSTNode, last: cst.CSTNode | None = None) -> Span:
        start, end = self._ranges[first].start, self._ranges[last or first].end
        return Span(start.line, start.column + 1, end.line, end.column + 1)


def _string_pieces(node: cst.CSTNode) -> list[cst.CSTNode]:
    if isinstance(node, cst.ConcatenatedString):
        return [node.left, *_string_pieces(node.right)]
    return [node] if isinstance(node, cst.BaseString) else []
