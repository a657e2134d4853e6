"""Results, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from leaklint.errors import FileError


class Span(NamedTuple):
    """Lines and columns count from 1, columns in characters. The end is just past the text."""

    line: int
    column: int
    end_line: int
    end_column: int


class Severity(str, Enum):
    #: Memory grows without bound.
    ERROR = "error"
    #: Memory is freed late, pinned or wasted.
    WARNING = "warning"


class Verdict(str, Enum):
    CONFIRMED = "confirmed"
    GC_DELAYED = "gc-delayed"
    BOUNDED = "bounded"
    NOT_REPRODUCED = "not-reproduced"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Related:
    path: Path
    span: Span
    message: str

    @property
    def line(self) -> int:
        return self.span.line


@dataclass(frozen=True)
class Confirmation:
    verdict: Verdict
    #: "program" or "synthetic"; None if nothing could be run.
    experiment: str | None = None
    device: str | None = None
    #: The tensor memory kept. For `bounded`, the growth before it stopped.
    bytes_per_turn: int | None = None
    cuda_bytes_per_turn: int | None = None
    cuda_estimated: bool = True
    tensors_per_turn: float | None = None
    nodes_per_turn: float | None = None
    #: The most that was kept at once.
    level_bytes: int | None = None
    turns: int | None = None
    #: What one turn is: "the loop at train.py:20", or "`Net(4)`, built and dropped".
    turn: str | None = None
    #: The script that was run, or the snippet that was made up.
    script: str | None = None
    snippet: str | None = None
    #: Why it is inconclusive, and what to do.
    reason: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    code: str
    name: str
    severity: Severity
    path: Path
    span: Span
    message: str
    help: str
    related: tuple[Related, ...] = ()
    #: The text of its first line.
    source: str = ""
    confirmation: Confirmation | None = None

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def column(self) -> int:
        return self.span.column

    @property
    def is_cleared(self) -> bool:
        """Whether a run showed it to be harmless."""
        cleared = (Verdict.BOUNDED, Verdict.NOT_REPRODUCED)
        return self.confirmation is not None and self.confirmation.verdict in cleared


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)
    files_checked: int = 0
