"""Findings, verdicts and reports, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from leaklint.errors import FileError, SkippedCell

#: The missing link of a container that is meant to grow, so that its growth alone proves nothing.
ALL_NEEDED = "they may be results, which are all needed"


class Span(NamedTuple):
    """A range of text. Lines and columns count from 1, in characters. The end is just past the text."""

    line: int
    column: int
    end_line: int
    end_column: int

    def shifted(self, lines: int) -> Span:
        return self._replace(line=self.line + lines, end_line=self.end_line + lines)


def moved(span: Span, edits: Sequence[tuple[Span, str]]) -> Span | None:
    """Return where a span is after these edits, which are in order, or None if one replaces it."""
    start, end = span[:2], span[2:]
    for place, content in reversed(edits):
        if place[:2] <= start and end <= place[2:] and place[:2] < place[2:] and start < end:
            return None
        lines = content.split("\n")
        column = len(lines[-1]) + (place.column if len(lines) == 1 else 1)
        after = place.line + len(lines) - 1, column
        is_ahead = place[2:] <= start
        if is_ahead or (place[:2] < end and place[2:] <= end):
            end = _shifted(end, place[2:], after)
        start = _shifted(start, place[2:], after) if is_ahead else start
    return Span(*start, *end)


def _shifted(point: tuple[int, int], old: tuple[int, int], new: tuple[int, int]) -> tuple[int, int]:
    line, column = point
    return line + new[0] - old[0], column + (new[1] - old[1] if line == old[0] else 0)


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
    cell: int | None = None

    @property
    def line(self) -> int:
        return self.span.line


class Edit(NamedTuple):
    """A replacement of a span by `content`, whose line ends are converted to the file's."""

    span: Span
    content: str
    cell: int | None = None
    #: In a notebook read as one module, how many lines come before the cell.
    lines_above: int = 0


@dataclass(frozen=True)
class Fix:
    description: str
    #: How behaviour may change. A fix without a caveat keeps every number and gradient.
    caveat: str | None
    #: In order, and all in the finding's own file.
    edits: tuple[Edit, ...]
    #: A digest of the code that the edits fit.
    made_for: str
    #: The imported names that lose a use through the fix.
    imports: tuple[str, ...] = ()

    @property
    def is_safe(self) -> bool:
        return self.caveat is None


@dataclass(frozen=True)
class DeviceGrowth:
    #: Such as "cuda:1", "rocm:0" or "mps:0".
    device: str
    bytes_per_turn: int
    turns_until_full: int | None


@dataclass(frozen=True)
class Confirmation:
    """What a run measured for one finding. A "turn" in a field's name is one step of the run."""

    verdict: Verdict
    #: "program", "command" or "synthetic"; None if nothing could be run.
    experiment: str | None = None
    #: Where the memory is: "cpu", or the first of `devices`.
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
    #: What one step is: "the loop at train.py:20", or "`Net(4)`, built and dropped".
    turn: str | None = None
    #: The same loop as the probe names it.
    loop: str | None = None
    #: The script that was run, or the snippet that was made up.
    script: str | None = None
    snippet: str | None = None
    #: Why the verdict is inconclusive, and what to do.
    reason: str | None = None
    notes: tuple[str, ...] = ()
    #: The references from a root to the memory, or round the cycle.
    chain: tuple[str, ...] = ()
    #: The step, bytes and graph nodes of each sample.
    samples: tuple[tuple[int, int, int], ...] = ()
    #: How many more steps would fill an accelerator.
    turns_until_full: int | None = None
    #: Under a launcher such as torchrun: whose verdict this is, and that of every rank.
    rank: int | None = None
    ranks: tuple[Confirmation, ...] = ()
    #: How the run ended, unless it succeeded.
    failure: str | None = None
    #: Whether the program ran to its own end, and was not stopped.
    ran_to_the_end: bool = False
    #: What kept the run from changing anything: "namespaces", "landlock" or "python".
    guard: str | None = None
    #: Each accelerator that holds the memory, the fastest growing first.
    devices: tuple[DeviceGrowth, ...] = ()

    @property
    def has_stayed_small(self) -> bool:
        """Whether a script ran to its end, and kept no graph and under 1 MiB."""
        if self.experiment != "program" or not self.ran_to_the_end or self.nodes_per_turn:
            return False
        return max(self.level_bytes or 0, (self.bytes_per_turn or 0) * (self.turns or 0)) < 2**20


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
    #: The text of the first flagged line.
    source: str = ""
    confirmation: Confirmation | None = None
    #: In a notebook, the cell among all cells; lines then count from its start.
    cell: int | None = None
    #: The enclosing function or class, and a digest of the flagged code. Neither has a line number.
    scope: str = "<module>"
    fingerprint: str = ""
    fix: Fix | None = None
    #: Why its fix was tried and not kept.
    fix_refused: str | None = None
    #: What the source does not show, where the finding is only a possible one.
    missing_link: str | None = None
    #: The names in the flagged code, between spaces. The fingerprint is their digest.
    names: str = ""
    #: The file, scope and fingerprint of the line that keeps the value, if this one only hands it on.
    stored_at: tuple[str, ...] = ()

    @property
    def confidence(self) -> str:
        return "possible" if self.missing_link else "likely"

    @property
    def is_established(self) -> bool:
        """Whether the finding is a likely one, or a run of the user's code has shown it to grow."""
        run = self.confirmation
        if self.missing_link is None or run is None:
            return self.missing_link is None
        if self.missing_link == ALL_NEEDED and run.has_stayed_small:
            return False
        # A made-up snippet supplies the missing link itself, which says nothing of the program.
        return self.is_seen_to_grow and run.experiment != "synthetic"

    @property
    def is_seen_to_grow(self) -> bool:
        growing = (Verdict.CONFIRMED, Verdict.GC_DELAYED)
        return self.confirmation is not None and self.confirmation.verdict in growing

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def column(self) -> int:
        return self.span.column

    @property
    def stands(self) -> bool:
        """Whether the finding counts towards the exit status."""
        return self.is_established and not self.is_cleared

    @property
    def is_cleared(self) -> bool:
        """Whether a run showed the finding to be harmless."""
        cleared = (Verdict.BOUNDED, Verdict.NOT_REPRODUCED)
        return self.confirmation is not None and self.confirmation.verdict in cleared


@dataclass(frozen=True)
class Fixed:
    #: The finding as it was before the fix.
    finding: Finding
    #: Under `--confirm`, the same measurement on the fixed code.
    after: Confirmation | None = None
    #: If memory still grows, the lines that cause it, as "path:line".
    remaining_at: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unexplained:
    """One thing that grows in a watched job, such as a container or native memory."""

    #: "tensors", "arrays", "objects", "hooks", "figures" or "threads". Where no Python object holds
    #: it: "resident", "workers" (the same in a child process), "cuda-reserved", "descriptors",
    #: "pinned" or "processes".
    kind: str
    bytes_per_turn: int
    turn: str
    nodes_per_turn: float = 0
    #: For tensors: the line that made them, as "path:line".
    made_at: str | None = None
    chain: tuple[str, ...] = ()
    rank: int | None = None
    #: What holds it, as an expression, and the user's line that puts memory there.
    holder: str | None = None
    stored_at: str | None = None
    held_bytes: int = 0
    bytes_per_second: int = 0
    #: The time until the host's memory, or the device's, is full.
    seconds_left: int | None = None
    #: In how many child processes it grows, each at this rate. 0 for the command's own.
    workers: int = 0
    #: The seconds since the command began, and the bytes held then.
    samples: tuple[tuple[float, int], ...] = ()
    #: The accelerators that hold most of it. Empty for the host's memory.
    devices: tuple[str, ...] = ()
    #: How large it will get, for a container that is still filling up to its bound.
    limit_bytes: int | None = None
    #: The command line of a process that the probe did not reach.
    process: str | None = None
    #: Why it grows, as one of the ledger's causes, and what to do about it.
    cause: str | None = None
    help: str | None = None
    #: The line of an installed package that stores, and that package with its version.
    library_at: str | None = None
    library: str | None = None
    entries_per_turn: float = 0


@dataclass(frozen=True)
class Holder:
    holder: str
    bytes: int
    chain: tuple[str, ...]
    rank: int | None = None


@dataclass(frozen=True)
class Saving:
    #: "unused-graph", "unused-variable" or "collected".
    cause: str
    at: str
    bytes: int
    help: str


@dataclass(frozen=True)
class Peak:
    #: The peak on the fullest GPU or, if none is in use, in the largest process.
    bytes: int
    #: At the highest snapshot: the user's line, the part of a step, and the running module's inputs.
    at: str | None = None
    phase: str | None = None
    shapes: tuple[str, ...] = ()
    #: What was live then: the parameters, gradients and so on, and the activations by module.
    parts: dict[str, int] = field(default_factory=dict)
    activations: dict[str, int] = field(default_factory=dict)
    holders: tuple[Holder, ...] = ()
    savings: tuple[Saving, ...] = ()
    #: The peak on the "host" and on each GPU.
    devices: dict[str, int] = field(default_factory=dict)
    #: If it ran out of memory: "growth", "one large step" or "fragmentation".
    ran_out_by: str | None = None
    #: The most pinned memory that torch had on the host at any snapshot.
    pinned_bytes: int = 0


@dataclass(frozen=True)
class CommandRun:
    """What was seen in a job under `leaklint run`, `leaklint attach` or `--confirm -- COMMAND`."""

    arguments: tuple[str, ...]
    #: The job's exit status: negative for a signal, and None while it runs.
    status: int | None
    #: How the job ended, unless it succeeded.
    ending: str | None
    #: Whether growth of the process as a whole was seen, or would have been.
    was_measured: bool
    unexplained: tuple[Unexplained, ...] = ()
    #: What stopped the watch on the process as a whole.
    probe_failure: str | None = None
    #: Why the job was not measured.
    reason: str | None = None
    #: The growing holders that findings account for.
    explained: tuple[Unexplained, ...] = ()
    #: If it ran out of memory, or is still running: what held the most.
    largest: tuple[Holder, ...] = ()
    #: The containers that were still filling, up to a bound that could be read.
    bounded: tuple[Unexplained, ...] = ()
    #: If it was cleared: its step, how many of them were counted, and the least growth in each that
    #: would have been seen. Where the step is "time", each is a second.
    turn: str | None = None
    turns: int | None = None
    least_bytes_per_turn: int | None = None
    #: For how many seconds one snapshot held the job up, at most.
    longest_pause: float = 0
    notes: tuple[str, ...] = ()
    peak: Peak | None = None
    #: The seconds since it began with the memory of all its processes then, and the most it could take.
    samples: tuple[tuple[float, int], ...] = ()
    limit_bytes: int = 0
    #: False in the report so far. A job that leaklint has attached to has no status even in the last.
    is_final: bool = True


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)
    files_checked: int = 0
    command: CommandRun | None = None
    #: How many findings a baseline has accepted.
    accepted: int = 0
    #: Whether files were read with every rule switched off.
    is_without_rules: bool = False
    fixed: list[Fixed] = field(default_factory=list)
    #: Whether those fixes were only shown, and not written.
    is_a_trial: bool = False
    skipped_cells: list[SkippedCell] = field(default_factory=list)
    #: Under `--since`, the commit that was compared, and how many more findings it already had.
    since: str | None = None
    preexisting: int = 0
