"""Takes snapshots, judges each holder's series, and traces the lines that fill those that rise."""

from __future__ import annotations

import collections
import gc
import time
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..heap import is_tensor
from ..meter import sampling
from ..recording.makers import Makers
from . import gauges, links, orphans, roots, sources
from .lines import LineTracer
from .ownership import Ownership
from .snapshot import ATTRIBUTE, ITEM, ROOT, Lengths, Record, Snapshot
from .stores import StoreWatch
from .timeline import Moment, Timeline
from .weights import Weight, by_device

_TRACE_SECONDS = 0.2
_LARGEST, _ORPHANS_EVERY, _MAX_EXPLANATIONS = 5, 12, 3


@dataclass
class Description:
    """What is known of a holder, in words that outlast it."""

    name: str
    links: list[str]
    #: The holders that it is part of, nearest first.
    parents: list[Hashable]
    tests: list[sources.Test]
    is_of_hooks: bool = False
    stored_at: str | None = None
    made_at: str | None = None
    traces: int = 0
    #: The bytes that each accelerator has, of the tensors that were walked.
    devices: Mapping[str, int] = field(default_factory=dict)


@dataclass
class _Trace:
    tracer: LineTracer | None = None
    watches: dict[Hashable, StoreWatch] = field(default_factory=dict)


class Tracker:
    def __init__(
        self,
        ownership: Ownership,
        hidden: Mapping[str, Any] | None = None,
        live_roots: Callable[[], list[roots.Root]] | None = None,
    ) -> None:
        """`hidden`: the names in `__main__` that are a shell's, and not the user's.

        With `live_roots`, the user has asked for each snapshot, and so none takes a short cut.
        """
        self.ownership, self._hidden, self._live_roots = ownership, set(hidden or ()), live_roots
        #: The user's files that are no module's.
        self.other_files: list[str] = []
        self.timeline, self.tables = Timeline(), roots.LibraryTables(ownership)
        self.steps: collections.Counter[str] = collections.Counter()
        self.descriptions: dict[Hashable, Description] = {}
        #: The name, bytes and chain of each, in the last snapshot.
        self.largest: list[tuple[str, int, list[str]]] = []
        #: Whether the user's own variables led to more objects than a snapshot walks.
        self.has_overflowed = False
        self._start = time.monotonic()
        self._lengths: Lengths = {}
        self._trace, self._makers = _Trace(), Makers()
        self._lines_run: set[str] = set()
        self._old_orphans: set[int] = set()
        self._orphan_counts: tuple[float, float] | None = None
        self._explanations = 0
        self._modules = roots.UsersModules(ownership)
        self._read_lines: dict[object, str | None] = {}

    def look(
        self, choose: Chooser, with_orphans: bool, frames: Iterable[types.FrameType] = ()
    ) -> None:
        """`choose` picks, from the timeline, the holders to describe, and those of them to trace."""
        snapshot, collects = Snapshot(self._lengths), gc.isenabled()
        gc.disable()  # or its own records would set off collections
        try:
            with sampling():
                self._fill(snapshot, [*frames, *roots.running_frames()])
                are_as_before = not self._live_roots and self._are_orphans_as_before(snapshot)
                unheld = orphans.add_to(snapshot) if with_orphans and not are_as_before else None
                snapshot.add_up()
                records = self._note(snapshot, unheld, are_as_before)
                for key in choose(records, snapshot):
                    if key in records:
                        self._describe(key, records[key], snapshot)
                self._old_orphans = self._old_orphans or _ids_under(unheld, snapshot)
                self.largest = links.largest(snapshot, _LARGEST)
        finally:
            self._lengths = snapshot.lengths
            snapshot.close()
            if collects:
                gc.enable()

    def _are_orphans_as_before(self, snapshot: Snapshot) -> bool:
        """To find them, every object's references are read. Their graphs can grow by themselves."""
        count, (last, most) = orphans.count(snapshot), self._orphan_counts or (None, None)
        self._orphan_counts = count, max(count, most or count)
        if last is None or most is None:
            return True
        series = self.timeline.series.get(orphans.ORPHANS)
        is_piling = series is not None and len(series.changes) > 2 and abs(count - last) > 0.5
        return not (
            is_piling or count > most + 0.5 or len(self.timeline.moments) % _ORPHANS_EVERY == 0
        )

    def _fill(self, snapshot: Snapshot, frames: list[types.FrameType]) -> None:
        """What lasts longest comes first, so that a passing alias takes nothing from it."""
        snapshot.add(self._modules.roots(self._hidden))
        own = [frame for frame in frames if self.ownership.has(frame.f_code.co_filename)]
        for frame in own:
            snapshot.add(roots.of_frame(frame))
        self.has_overflowed |= snapshot.is_full
        if self._live_roots:
            snapshot.add([*self._live_roots(), *self.tables.filled()])
        else:
            snapshot.add(self.tables.grown())
        for frame in (frame for frame in frames if frame not in own and not self._live_roots):
            snapshot.add(roots.of_frame(frame))
        snapshot.add_graphs()

    def _note(
        self, snapshot: Snapshot, unheld: Record | None, are_as_before: bool
    ) -> dict[Hashable, Record]:
        records: dict[Hashable, Record] = {}
        unfinished = {outer for record in snapshot.cut_short for outer in record.path()}
        for slot, record in snapshot.holders(None if self._live_roots else self.timeline.series):
            if record is not unheld and record not in unfinished:
                records.setdefault(slot, record)
        weights = {key: record.total for key, record in records.items()}
        if unheld and unheld not in unfinished:
            records[orphans.ORPHANS] = unheld
            weights[orphans.ORPHANS] = orphans.weight_of(unheld, snapshot)
        elif are_as_before:
            old = self.timeline.series.get(orphans.ORPHANS)
            weights[orphans.ORPHANS] = old.weights[-1] if old else Weight()
        weights[orphans.GUESSED] = Weight(round(snapshot.extrapolated))
        weights[gauges.RESIDENT] = Weight(gauges.resident_bytes())
        weights[gauges.RESERVED] = Weight(sum(gauges.reserved_bytes().values()))
        self.timeline.add(Moment(time.monotonic() - self._start, dict(self.steps)), weights)
        return records

    def _describe(self, key: Hashable, record: Record, snapshot: Snapshot) -> None:
        old, parts = self.descriptions.get(key), snapshot.under(record)
        tensors = [part.thing for part in parts if is_tensor(part.thing)]
        if key != orphans.ORPHANS:
            new = _described(record, snapshot)
        elif old and (old.tests or self._explanations == _MAX_EXPLANATIONS):
            new = old
        else:
            self._explanations += 1
            recent = [tensor for tensor in tensors if id(tensor) not in self._old_orphans]
            name, chain, tests = orphans.explain(recent or tensors, snapshot)
            new = Description(name, chain, [], tests)
        if old:
            new.stored_at, new.made_at, new.traces = old.stored_at, old.made_at, old.traces
        new.devices = by_device(tensors)
        new.made_at = new.made_at or self._makers.line_of_most(tensors)
        new.stored_at = new.stored_at or _line_of_cached_function(record.thing, self.ownership)
        self.descriptions[key] = new
        if self.is_tracing and key != orphans.ORPHANS and not new.stored_at:
            self._trace.watches.setdefault(key, StoreWatch(record))

    # Tracing

    @property
    def is_tracing(self) -> bool:
        return self._trace.tracer is not None

    def begin_trace(self) -> None:
        """Of the holders that are described from now on."""
        self._makers.skip_present()
        self._trace = _Trace(LineTracer(self.ownership, self._on_line, _TRACE_SECONDS))

    def join_trace(self) -> None:
        if self._trace.tracer:
            self._trace.tracer.join()

    @property
    def has_traced_all(self) -> bool:
        tracer, watches = self._trace.tracer, self._trace.watches.values()
        return not (tracer and tracer.is_on) or all(sum(w.lines.values()) > 1 for w in watches)

    def end_trace(self) -> None:
        trace, self._trace = self._trace, _Trace()
        if trace.tracer:
            trace.tracer.stop()
        for key, watch in trace.watches.items():
            for line, _ in watch.lines.most_common(1):
                self.descriptions[key].stored_at = line
            watch.close()
        for description in self.descriptions.values() if trace.tracer else ():
            description.traces += 1

    def let_go_of(self, frame: types.FrameType) -> None:
        """Of the variables of a function that is about to return."""
        trace = self._trace
        if trace.tracer:
            for watch in list(trace.watches.values()):
                watch.let_go_of(frame)
            trace.tracer.leave_frame(frame)

    def _on_line(self, line: str, frame: types.FrameType, is_returning: bool) -> None:
        self._lines_run.add(line)
        self._makers.note(line)
        for watch in list(self._trace.watches.values()):
            watch.check(line, frame)
            if is_returning:
                watch.let_go_of(frame)

    def storing_line(self, description: Description) -> str | None:
        """By the trace, or else by the text of the user's files."""
        if description.stored_at:
            return description.stored_at
        key = description.name, len(description.tests), len(self._lines_run)
        if key not in self._read_lines:
            self._read_lines[key] = self._line_by_text(description)
        return self._read_lines[key]

    def _line_by_text(self, description: Description) -> str | None:
        files = dict.fromkeys(line.rpartition(":")[0] for line in sorted(self._lines_run))
        seen = sources.line_that(description.tests, files, self._lines_run)
        others = [*self.other_files, *self._modules.files()]
        return seen or sources.line_that(description.tests, others, ())


Chooser = Callable[[Mapping[Hashable, Record], Snapshot], Iterable[Hashable]]


def _described(record: Record, snapshot: Snapshot) -> Description:
    path = record.path()
    keys = [
        r.key.name if r.how == ROOT else r.key for r in path if r.how in (ROOT, ATTRIBUTE, ITEM)
    ]
    names = [key.strip("<>") for key in reversed(keys) if isinstance(key, str)]
    tests = [*map(sources.adds_to, names[:1]), *map(sources.assigns, names[:1])]
    if roots.length(record.thing):  # its first value comes last
        tests[1:1] = map(sources.adds_to, names[1:3])
    return Description(
        links.name_of(record),
        links.written(links.down_from(record, snapshot)),
        [slot for outer in reversed(path[:-1]) if (slot := outer.slot)],
        tests,
        is_of_hooks(record),
    )


def is_of_hooks(record: Record) -> bool:
    return record.how == ATTRIBUTE and str(record.key).endswith("_hooks")


def _line_of_cached_function(thing: Any, ownership: Ownership) -> str | None:
    """That of its decorator, which is what stores."""
    code = getattr(thing.__wrapped__, "__code__", None) if type(thing) is roots.CACHE else None
    return (
        f"{code.co_filename}:{code.co_firstlineno}"
        if code and ownership.has(code.co_filename)
        else None
    )


def _ids_under(record: Record | None, snapshot: Snapshot) -> set[int]:
    return {id(part.thing) for part in snapshot.under(record)} if record else set()
