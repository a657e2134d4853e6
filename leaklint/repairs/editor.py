"""Builds the edits of one fix, in the layout of the file that they go into."""

from __future__ import annotations

import re
from functools import cached_property

from leaklint.analysis.session import current
from leaklint.facts.nodes import (
    Attribute,
    Block,
    Call,
    Class,
    Constant,
    Function,
    Module,
    Name,
    Node,
    Operation,
    Subscript,
    Text,
)
from leaklint.findings import Edit, Fix, Span
from leaklint.source.text import digest

_REST_OF_LINE = re.compile(r"\s*(#.*)?$")
_FIRST_INDENT = re.compile(
    r"^(?:(?:async|class|def|for|if|try|while|with)\b.*|\).*):[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*([ \t]+)",
    re.MULTILINE,
)
_SHORT_STRING = re.compile(r"""(['"])[\w ]+\1""")
_BRANCH = re.compile(r"\s*(elif|case)\b")


class CannotEdit(Exception):
    """The layout, or the place, leaves no edit that is surely right. The finding gets no fix."""


class Editor:
    def __init__(self, module: Module) -> None:
        self.module = module
        self._edits: list[tuple[Span, str]] = []

    def fix(self, description: str, caveat: str | None = None) -> Fix:
        """`caveat` says how behaviour may change. A fix without one is safe."""
        ordered = sorted(dict.fromkeys(self._edits), key=lambda edit: edit[0])
        edits = tuple(self._placed(*edit) for edit in ordered)
        return Fix(description, caveat, edits, digest(self.module.text))

    # Expressions

    def span(self, node: Node) -> Span:
        if node.module is not self.module:
            raise CannotEdit
        return current().program.span(node)

    def text(self, node: Node) -> str:
        line, column, end_line, end_column = self.span(node)
        lines = self.module.lines[line - 1 : end_line]
        lines[-1] = lines[-1][: end_column - 1]
        return "\n".join(lines)[column - 1 :]

    def replace(self, node: Node, text: str) -> None:
        self.replace_span(self.span(node), text)

    def replace_span(self, span: Span, text: str) -> None:
        self._edits.append((span, text))

    def rename(self, attribute: Attribute, name: str) -> None:
        _, _, line, column = self.span(attribute)
        self.replace_span(Span(line, column - len(attribute.name), line, column), name)

    def before(self, node: Node, text: str) -> None:
        self._insert(*self.span(node)[:2], text)

    def after(self, node: Node, text: str) -> None:
        self._insert(*self.span(node)[2:], text)

    def chain(self, node: Node, suffix: str) -> None:
        """Apply `.method()` to a whole expression."""
        if isinstance(node, Operation) and node.operator == "-" and len(node.operands) == 1:
            node = node.operands[0]
        line, column, end_line, end_column = self.span(node)
        lines = self.module.lines
        ahead = "\n".join([*lines[max(line - 2, 0) : line - 1], lines[line - 1][: column - 1]])
        if re.search(r"\bawait[\s(\\]*$", ahead):
            raise CannotEdit
        if isinstance(node, Name | Attribute | Call | Subscript):
            self.after(node, suffix)
            return
        behind = "\n".join([lines[end_line - 1][end_column - 1 :], lines[end_line]])
        closing = re.match(r"\s*\)", behind)
        if closing and ahead.rstrip().endswith("(") and not isinstance(node.parent, Call):
            is_below = "\n" in closing[0]
            start = 1 if is_below else end_column
            self._insert(end_line + is_below, start + len(closing[0].split("\n")[-1]), suffix)
        else:
            self.before(node, "(")
            self.after(node, f"){suffix}")

    # Statements

    def lines_before(self, statement: Node, *lines: str) -> None:
        first, _ = self._extent(statement)
        self._insert(first, 1, "".join(f"{text}\n" for text in self._indented(first, lines)))

    def lines_after(self, statement: Node, *lines: str) -> None:
        first, last = self._extent(statement)
        added = "".join(f"\n{text}" for text in self._indented(first, lines))
        self._insert(last, len(self.module.lines[last - 1]) + 1, added)

    def nest(self, header: str, first: Node, last: Node) -> None:
        """Put a run of statements under a `with`."""
        self.lines_before(first, header)
        self.indent(self._extent(first)[0], last)

    def indent(self, first_line: int, last: Node) -> None:
        start, end = self._extent(last)
        width, in_strings = (
            len(self._indentation(start)),
            self._lines_inside_strings(last.parent or last),
        )
        for line in range(first_line, end + 1):
            if self.module.lines[line - 1].strip() and line not in in_strings:
                self._insert(line, min(width, len(self._indentation(line))) + 1, self.unit)

    def remove(self, statement: Node) -> None:
        """A comment after it stays."""
        first, last = self._extent(statement)
        span, block = self.span(statement), statement.parent
        rest = self.module.lines[last - 1][span.end_column - 1 :]
        if isinstance(block, Block) and len(block.statements) == 1:
            self.replace(statement, "pass")
        elif rest.strip():
            self.replace_span(span._replace(end_column=span.end_column + rest.index("#")), "")
        else:
            above = len(self.module.lines[first - 2]) + 1
            self.replace_span(Span(first - 1, above, last, span.end_column + len(rest)), "")

    @cached_property
    def unit(self) -> str:
        """One level of the file's indentation."""
        found = _FIRST_INDENT.search(self.module.text)
        return found[1] if found else "    "

    @cached_property
    def quote(self) -> str:
        marks = _SHORT_STRING.findall(self.module.text)
        return "'" if marks.count("'") > marks.count('"') else '"'

    def _extent(self, statement: Node) -> tuple[int, int]:
        """The first and last lines of a statement that has them to itself."""
        span, lines = self.span(statement), self.module.lines
        if isinstance(statement, Function | Class):
            decorated = (self.span(decorator).line for decorator in statement.decorators)
            return min((span.line, *decorated)), self.span(statement.body).end_line
        is_alone = not lines[span.line - 1][: span.column - 1].strip() and _REST_OF_LINE.match(
            lines[span.end_line - 1], span.end_column - 1
        )
        if not is_alone or _BRANCH.match(lines[span.line - 1]) or lines[span.line - 2][-1:] == "\\":
            raise CannotEdit
        return span.line, span.end_line

    def _lines_inside_strings(self, region: Node) -> set[int]:
        found: set[int] = set()
        for node in (*region.find(Constant), *region.find(Text)):
            span = self.span(node)
            if span.end_line > span.line and re.search(r"'''|\"\"\"|\\\n", self.text(node)):
                found.update(range(span.line + 1, span.end_line + 1))
        return found

    def _indentation(self, line: int) -> str:
        text = self.module.lines[line - 1]
        return text[: len(text) - len(text.lstrip(" \t"))]

    def _indented(self, like: int, lines: tuple[str, ...]) -> list[str]:
        return [text and self._indentation(like) + text for text in lines]

    def _insert(self, line: int, column: int, text: str) -> None:
        self.replace_span(Span(line, column, line, column), text)

    def _placed(self, span: Span, text: str) -> Edit:
        notebook = self.module.notebook
        if notebook is None:
            return Edit(span, text)
        touched = slice(span.line - 1, span.end_line)
        if list(notebook.written[touched]) != self.module.lines[touched]:
            raise CannotEdit  # a magic, or a cell that is indented as a whole
        cell, line = notebook.place(span.line)
        return Edit(span.shifted(line - span.line), text, cell, span.line - line)
