"""The ledger of a job: every byte that its processes gain, and what dismisses it or does not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from leaklint.runtime.messages import Description, End
from leaklint.runtime.tracking import holdings
from leaklint.runtime.tracking.rises import LEAK_RISES, Course, Rise
from leaklint.runtime.tracking.sources import Sources
from leaklint.runtime.tracking.steps import BATCHES, ENOUGH_STEPS, TIME
from leaklint.runtime.tracking.surveyor import EVERYTHING
from leaklint.runtime.tracking.timeline import Timeline
from leaklint.watch import (
    bounds,
    causes,
    counts,
    dismissals,
    endings,
    gains,
    loops,
    storing,
    unheld,
)
from leaklint.watch.process import Process
from leaklint.watch.rows import Row
from leaklint.watch.supervisor import Observation
from leaklint.watch.tree import Member

#: An interpreter takes about this much just to start, and so many seconds with its imports.
_START_BYTES, _START_SECONDS = 2**25, 5.0
#: Small things that stay keep an allocator from reusing several times their size.
_OVERHEAD = 5
#: A fork copies up to this much of its parent's pages, whatever it does.
_FORKING_BYTES = 2**24
#: The kernel counts pages in batches, so two readings of one peak differ by up to this much.
_PEAK_NOISE = 2**22


class Ledger:
    def __init__(self, seen: Observation, sources: Sources) -> None:
        self.seen, self.sources = seen, sources
        #: The help of the rules that flag a library's line, by that line.
        self.advice: dict[str, str] = {}
        self.processes = [p for p in seen.processes.values() if p.started.process]
        self._by_id = {process.started.process: process for process in self.processes}
        self._fork_servers = {m.process.pid for m in seen.tree.members if m.is_a_fork_server}
        self._programs = {m.process.pid for m in seen.tree.members if m.is_its_own_program}
        self.rows = [row for process in self.processes for row in self._inside(process)]
        self.rows += [row for member in seen.tree.members for row in self._outside(member)]
        self.rows += self._of_children()
        self.rows = [
            causes.with_cause(row, sources) if row.rise.rises > 1 else row for row in self.rows
        ]

    def end_of(self, process: Process) -> End:
        """Return how a process ended, in view of how the whole command did.

        A process that finished may have done so because the command was being stopped.
        """
        seen, own = self.seen, process.end
        if own and own.cause == "out-of-memory":
            return own
        if not seen.is_over:
            return End("interrupted", "it is still running")
        if seen.stopped_by and not seen.ending:
            return End("interrupted", f"it was stopped by {seen.stopped_by}")
        # A pool ends its workers without a word. Their parent tells whether that was in order.
        is_a_script = bool(process.runs) and process.started.process in self._programs
        is_ended_by_its_parent = process.started.parent in self._by_id and not is_a_script
        return (
            seen.ending
            or own
            or (End("finished") if is_ended_by_its_parent else endings.death(None))
        )

    def is_a_worker(self, row: Row) -> bool:
        """Return whether a row is of a worker: a process whose parent takes steps and has the same rank.

        A launcher takes no steps, so its ranks and scripts are not workers.
        """
        started = row.process.started if row.process else None
        parent = self._by_id.get(
            started.parent if started else row.member.parent if row.member else 0
        )
        if parent and parent.started.process in self._fork_servers:  # which stands between the two
            parent = self._by_id.get(parent.started.parent)
        if parent is None or (started and started.rank != parent.started.rank):
            return False
        return any(kind != TIME for kind, _ in parent.progress.steps)

    @property
    def highest_resident(self) -> int:
        """The highest resident size that was read of any process, from outside or inside."""
        peaks = [member.peak for member in self.seen.tree.members]
        return max((*peaks, *(process.progress.peak for process in self.processes)), default=0)

    @property
    def reaped_peak(self) -> int:
        """The system's figure for the highest resident size of any process, or 0 if that is a copy's."""
        peak = self.seen.peak_bytes
        of_copies = (size for process in self.processes for size in process.peaks_of_copies)
        return 0 if any(abs(peak - size) < _PEAK_NOISE for size in of_copies) else peak

    def may_copy_unseen(self, member: Member) -> bool:
        """Return whether a fork has many objects, and was read too seldom to see it copy their pages.

        Its private pages cannot be read while a copy shares them, and many objects make long walks.
        """
        process = self._by_id.get(member.process.pid)
        if not (member.is_a_fork and process and process.timeline.surveyed):
            return False
        held = max(amount.object_bytes for _, amount in process.timeline.points(EVERYTHING))
        middle = (process.started.time + process.progress.time) / 2
        is_unread = sum(time > middle for time, _ in member.samples) < LEAK_RISES
        return held > _FORKING_BYTES and is_unread and not self._was_replaced(process)

    def _inside(self, process: Process) -> Iterator[Row]:
        if not process.timeline.surveyed or self._was_replaced(process):
            return
        timeline = loops.between_steps(process.timeline, self.sources)
        ran_out = self.end_of(process).cause == "out-of-memory"
        rising = holdings.rising(timeline, ran_out)
        held = [self._of_holder(*growth, timeline, process) for growth in rising]
        held = [dismissals.beside_earlier_passes(row, held) for row in held]
        if threads := next((row for row in held if row.kind == "threads"), None):
            held = [dismissals.beside_threads(row, threads) for row in held]
        parent = self._by_id.get(process.started.parent)
        # A short suite may have had no snapshot to show what it is.
        is_tested = parent and (
            parent.is_a_test_suite or parent.started.test != process.started.test
        )
        # A program that a test has run took its memory along as it ended.
        is_a_tests = bool(is_tested and process.end and not process.is_a_test_suite)
        for row in (*held, *self._unheld(timeline, process, held)):
            # Each test of a suite runs other code, which warms up in its turn.
            is_unnamed = row.holder is None or not row.holder.tests
            is_unsure = is_a_tests or (process.is_a_test_suite and is_unnamed)
            is_unsure &= row.rise.course is Course.LEAK
            yield replace(row, rise=replace(row.rise, course=Course.BRIEF)) if is_unsure else row

    def _unheld(self, timeline: Timeline, process: Process, held: Sequence[Row]) -> Iterator[Row]:
        leaked = sum(row.rise.whole_gain.total for row in held if row.is_a_leak)
        has_graphs = any(row.is_a_leak and row.rise.gain.nodes for row in held)
        unjudged = _unjudged(held, timeline)
        if (
            rise := unheld.native(timeline, has_graphs, unjudged)
        ) and rise.whole_gain.total > 2 * leaked:
            leaked += rise.whole_gain.total * (rise.course is Course.LEAK)
            yield Row(
                "resident", rise, timeline, process, lines=gains.gaining_lines(process, "used")
            )
        if (rise := unheld.resident(timeline)) and rise.whole_gain.total > _OVERHEAD * leaked:
            cause = unheld.cause_of_pages(rise, timeline)
            kind = "pinned" if cause == "device-cache" else "resident"
            is_scattered = cause == "fragmentation"
            lines = _of_survivors(held) if is_scattered else gains.gaining_lines(process, "mapped")
            yield Row(kind, rise, timeline, process, lines=lines, cause=cause)
        if (rise := unheld.reserved(timeline)) and rise.whole_gain.total > _OVERHEAD * leaked:
            yield Row("cuda-reserved", rise, timeline, process, cause="device-cache")
        if (rise := counts.descriptors(timeline)) and not leaked:
            lines = gains.gaining_lines(process, "descriptors")
            yield Row("descriptors", rise, timeline, process, lines=lines, cause="threads")

    def _of_holder(
        self, holder: Description, rise: Rise, timeline: Timeline, process: Process
    ) -> Row:
        row = Row(_kind_of(holder, rise), rise, timeline, process, holder=holder)
        if rise.rises < 2:
            return row
        course = dismissals.course_of(
            row, holder, process, self.end_of(process).is_complete, self.sources
        )
        rise = replace(rise, course=course)
        line = storing.storing_line(holder, rise, process, self.sources)
        limit = self._limit(holder, rise, line)
        row = replace(row, rise=rise, lines=[line] if line else [], limit_bytes=limit)
        is_unsure = course is Course.LEAK and dismissals.follows_its_input(
            row, holder, self.sources
        )
        return replace(row, rise=replace(rise, course=Course.BRIEF)) if is_unsure else row

    def _limit(self, holder: Description, rise: Rise, line: str | None) -> int | None:
        """Return the bytes that a full container will hold, or None if no bound can be trusted."""
        gain, held = rise.gain, rise.held
        if rise.course is Course.LEVELLED or not gain.objects:
            return None
        most = bounds.most_entries(holder, line, self.sources, has_graphs=gain.nodes > 0)
        if most is None or held.objects > most + 1:
            return None
        full = next((amount for _, amount in rise.points if amount.objects >= most), held)
        if held.total - full.total > rise.whole_gain.total / 10:  # its entries themselves grow
            return None
        more = max(most - held.objects, 0) * gain.total // gain.objects
        return held.total + more if more < self.seen.free_bytes else None

    def _was_replaced(self, process: Process) -> bool:
        """Return whether a data loader's worker preceded or followed one that did as much work.

        Such workers give way to new ones after each epoch, and take their memory along.
        """
        parent, batches = self._by_id.get(process.started.parent), process.count_of(BATCHES)
        if not (batches and process.end and parent and parent.count_of(BATCHES)):
            return False
        return any(
            other.started.time > process.progress.time or other.progress.time < process.started.time
            for other in self.processes
            if other is not process and other.started.parent == process.started.parent
            if other.end and 2 * other.count_of(BATCHES) >= batches
        )

    def _outside(self, member: Member) -> Iterator[Row]:
        process = self._by_id.get(member.process.pid)
        has_leaked = any(row.process is process and row.is_a_leak for row in self.rows)
        if process and (has_leaked or self._was_replaced(process)):
            return
        if not (found := unheld.from_outside(member, process.timeline if process else None)):
            return
        rise, timeline = found
        age = timeline.seconds(0, rise.last)
        if process and process.timeline.surveyed:
            if rise.gain.total < _FORKING_BYTES:
                return
        elif age < _START_SECONDS / 10 and rise.whole_gain.total < _START_BYTES:
            return
        elif age < _START_SECONDS or (process and not self.seen.is_over):
            rise = replace(rise, course=Course.BRIEF)  # no snapshot is taken while it imports
        if not (member.has_ended and self._has_outlived(member) and rise.course is not Course.LEAK):
            yield Row("resident", rise, timeline, process, member)

    def _of_children(self) -> Iterator[Row]:
        if found := counts.children(self.seen.tree):
            tests = [("calls", name) for name in counts.STARTERS]
            lines = [
                line
                for process in self.processes
                for line in storing.repeated_lines(process, self.sources, *tests)
            ]
            yield Row("processes", *found, None, lines=lines[:1], cause="threads")

    def _has_outlived(self, helper: Member) -> bool:
        """Return whether the job took enough steps to be judged after a helper, such as a compiler, ended."""
        for timeline in (process.timeline for process in self.processes):
            after = [i for i, m in enumerate(timeline.moments) if m.time > helper.samples[-1][0]]
            later = timeline.taken(after[0], after[-1]) if after else {}
            if any(count >= ENOUGH_STEPS for count in later.values()):
                return True
        return False


def _unjudged(held: Sequence[Row], timeline: Timeline) -> set[str]:
    """Return the keys of the holders that the walk found too late, or too seldom, to judge them."""
    found = []
    for row in (row for row in held if not (row.is_a_leak or row.limit_bytes)):
        holder, is_unsure = row.holder, row.rise.course in (Course.BRIEF, Course.SLOWING)
        if holder and (
            (is_unsure and holder.is_in_a_table) or holdings.is_elusive(holder.key, timeline)
        ):
            found.append(holder)
    return holdings.outermost(found)


def _of_survivors(held: Sequence[Row]) -> Sequence[str]:
    """Return the line that keeps the most new tensors or arrays, each of which pins a block of malloc's."""
    kept = (r for r in held if r.kind in ("tensors", "arrays") and r.rise.course is Course.LEAK)
    most = max(kept, key=lambda row: row.rise.gain.objects, default=None)
    return most.lines if most and most.rise.gain.objects else ()


def _kind_of(holder: Description, rise: Rise) -> str:
    if holder.kind in ("hooks", "figures", "threads"):
        return holder.kind
    gain = rise.gain
    if gain.nodes and gain.total > 2 * gain.object_bytes:
        return "tensors"
    if gain.figure != gain.bytes:
        return "objects"
    # The meter gives a size on CUDA only to tensors.
    return (
        "tensors"
        if gain.tensors and gain.cuda_bytes + gain.device_bytes > gain.bytes / 2
        else "arrays"
    )
