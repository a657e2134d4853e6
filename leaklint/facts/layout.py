"""How a node is written: its place, and the punctuation around it, as libcst's tree has them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from leaklint.findings import Span


@dataclass(frozen=True)
class Layout:
    span: Span
    #: libcst's own node; None for one that stands for no text of its own, as most blocks do not.
    syntax: Any = None
    #: With the parentheses that are its own.
    outer: Span | None = None
    #: For a parameter: with its annotation, its comma, and the space after that.
    with_comma: Span | None = None
    is_positional_only: bool = False
    #: For a statement: whether no other has a part of its lines, and the comment after it.
    has_own_lines: bool = False
    comment: Span | None = None
    is_awaited: bool = False
    #: For a string: its pieces that go on over a line end.
    long_strings: tuple[Span, ...] = ()
    #: One level of indentation, in the code around it.
    indent: str = "    "

    def shifted(self, lines: int) -> Layout:
        def moved(span: Span | None) -> Span | None:
            return span.shifted(lines) if span else None

        return replace(
            self,
            span=self.span.shifted(lines),
            outer=moved(self.outer),
            with_comma=moved(self.with_comma),
            comment=moved(self.comment),
            long_strings=tuple(piece.shifted(lines) for piece in self.long_strings),
        )
