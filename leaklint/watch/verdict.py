"""The verdict on a job as a whole. It is cleared only if it was watched to its end, and adds up."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator

from leaklint.findings import CommandRun
from leaklint.report.growth import COUNTED
from leaklint.runtime.tracking.rises import LEAK_RISES, LEAST_OBJECT_BYTES, Course
from leaklint.runtime.tracking.steps import ENOUGH_STEPS, OPTIMIZER_STEPS, TIME, is_traced
from leaklint.runtime.tracking.surveyor import EVERYTHING
from leaklint.runtime.tracking.timeline import Timeline
from leaklint.runtime.trend import peaks
from leaklint.runtime.units import size
from leaklint.watch import entries, loops, unheld
from leaklint.watch.ledger import Ledger
from leaklint.watch.peak import peak_of
from leaklint.watch.process import Process
from leaklint.watch.rows import Row

#: Time knows nothing of where a step ends, and so needs longer to average that out.
_ENOUGH_SECONDS = 10
#: What follows a loop for less than this is only the saving of its results.
_PRELUDE_SECONDS = 0.5
_TOO_SHORT = (
    f"its main work took fewer than {ENOUGH_STEPS} iterations, batches or requests, "
    f"and under {_ENOUGH_SECONDS} seconds"
)
NO_PROBE = "it started no Python (3.9 or later) that reads PYTHONPATH"
_DOUBTS = {
    Course.BRIEF: "{what} rose by {gain}{when}, too briefly or irregularly to tell whether it stops",
    Course.SLOWING: "{what} was still rising{when}, ever more slowly",
    Course.COLLECTED: "{gain} of garbage piled up{when}, until a collection freed it",
    Course.ENDED: "{what} grew by {gain}{when}, which may only have been loading or collecting data",
}
_IN_THE_JOB = "This system cannot fork safely, so the heap was walked inside the job."
#: A process that took this much more than any that was read must have gone unread. The factor allows
#: for the code that libraries page in as they exit, which adds a fifth with torch's CUDA build.
_UNREAD_FACTOR, _UNREAD_BYTES = 1.25, 2**26
#: So many of the processes that have ended are remembered, even if they showed nothing.
_REMEMBERED = 128


def verdict(ledger: Ledger, explained: Collection[int] = ()) -> CommandRun:
    """Return the verdict on a watched command, with all that its report shows.

    `explained` has the ids of the rows that findings account for.
    """
    seen = ledger.seen
    leaks = entries.grouped((row for row in ledger.rows if row.is_a_leak), ledger)
    known = [group for group in leaks if any(id(row) in explained for row in group)]
    bounded = (row for row in ledger.rows if row.limit_bytes and row.rise.is_noticeable)
    failure = next(_failures(ledger), None)
    reason = None if leaks else failure or next(doubts(ledger), None)
    has_run_out = any(ledger.end_of(p).cause == "out-of-memory" for p in ledger.processes)
    turn, turns = longest_steps(ledger.processes) if not (leaks or reason) else (None, 0)
    return CommandRun(
        tuple(seen.arguments),
        seen.status,
        seen.ending.text if seen.ending else None,
        reason is None,
        entries.entries_of((group for group in leaks if group not in known), ledger),
        failure,
        reason,
        entries.entries_of(known, ledger),
        entries.largest(ledger.processes) if has_run_out or seen.status is None else (),
        entries.entries_of(entries.grouped(bounded, ledger), ledger),
        turn and loops.step_name(turn, ledger.sources),
        turns or None,
        _least_leak(turn, turns, ledger) if turn else None,
        round(max((process.longest_pause for process in ledger.processes), default=0), 4),
        tuple(_notes(ledger)),
        peak_of(ledger),
        tuple((round(time - seen.began, 3), size) for time, size in seen.tree.totals.samples[::4]),
        seen.limit_bytes,
        seen.is_over,
    )


def longest_steps(processes: Collection[Process]) -> tuple[str | None, int]:
    """Return the kind of step by which a run can be judged, if any, and how many were counted."""
    surveyed = [process for process in processes if process.timeline.surveyed]
    counts = [
        (kind == OPTIMIZER_STEPS, not is_traced(kind), _duration(kind, surveyed), count, kind)
        for process in surveyed
        for kind, count in process.progress.steps
        if kind != TIME and count >= ENOUGH_STEPS and not _is_a_prelude(kind, process.timeline)
    ]
    if counts:
        *_, count, kind = max(counts)
        return kind, count
    seconds = max((int(process.progress.seconds) for process in surveyed), default=0)
    return (TIME, seconds) if seconds >= _ENOUGH_SECONDS else (None, 0)


def _is_a_prelude(kind: str, timeline: Timeline) -> bool:
    """Return whether a kind of step was only a short prelude to much longer work.

    A short loop that builds a model says nothing of the work that follows it.
    """
    end = len(timeline.moments) - 1
    stepping = [n for n in range(end) if timeline.steps(kind, n, n + 1)] or [0]
    first, before, last = stepping[0], stepping[-1], min(stepping[-1] + 1, end)
    during = timeline.seconds(first, last)
    # Its last few steps may have been over long before the snapshot that counts them.
    if earlier := timeline.steps(kind, first, before):
        pace = timeline.seconds(first, before) / earlier
        during = min(during, 2 * pace * timeline.steps(kind, first, last))
    since = timeline.seconds(first, end) - during
    return is_traced(kind) and since > max(4 * during, _PRELUDE_SECONDS)


def _duration(kind: str, processes: Collection[Process]) -> float:
    """Return for how many seconds steps of this kind went on.

    Their number would mislead, since a tokenizer takes more steps than training does.
    """
    spans = (itertools.pairwise(process.timeline.moments) for process in processes)
    return sum(
        after.seconds - before.seconds
        for before, after in itertools.chain(*spans)
        if after.steps.get(kind, 0) > before.steps.get(kind, 0)
    )


def why_not_finished(process: Process, ledger: Ledger) -> str | None:
    end = ledger.end_of(process)
    return loops.why_cut_short(process, ledger.sources) if end.is_complete else end.text


def doubts(ledger: Ledger) -> Iterator[str]:
    """Yield each reason why growth may have gone unseen, or unjudged."""
    seen = ledger.seen
    if seen.root in seen.refusals:
        yield "the probe did not get into it"
    if not ledger.processes:
        yield NO_PROBE
    for process in ledger.processes:
        is_a_helper = not process.progress.steps and process.started.process != seen.root
        if not is_a_helper and (cause := why_not_finished(process, ledger)):
            yield f"it was not watched to its end, since {cause}"
    if any(has_outgrown_the_walk(process.timeline) for process in ledger.processes):
        yield "an autograd graph kept growing until it was too long to follow"
    probed = {process.started.process for process in ledger.processes}
    for member in seen.tree.members:
        if member.uses_a_gpu and member.process.pid not in probed:
            yield f"`{member.name}`, which the probe did not reach, uses a GPU"
    # Only the first is shown, and one with a name tells the user most.
    ranked = sorted(ledger.rows, key=lambda row: (row.holder is None, -row.rise.whole_gain.total))
    yield from (doubt_about(row, ledger) for row in ranked if row.is_in_doubt)
    if any(map(ledger.may_copy_unseen, seen.tree.members)):
        yield "a forked worker was read too seldom to tell whether it copies its parent's objects"
    if ledger.reaped_peak > ledger.highest_resident * _UNREAD_FACTOR + _UNREAD_BYTES:
        yield f"one of its processes took {size(ledger.reaped_peak)}, and ended too soon to be read"
    if longest_steps(ledger.processes)[0] is None:
        unsurveyed = (p.progress.steps for p in ledger.processes if not p.timeline.surveyed)
        has_stepped = any(n >= ENOUGH_STEPS for steps in unsurveyed for k, n in steps if k != TIME)
        yield "there was too little free memory for a snapshot" if has_stepped else _TOO_SHORT


def has_outgrown_the_walk(timeline: Timeline) -> bool:
    """Return whether the graph nodes rose again and again, up to the most that a walk follows."""
    if (cut := timeline.first_cut) is None:
        return False
    nodes = [amount.nodes for moment, amount in timeline.points(EVERYTHING) if moment <= cut]
    return len(peaks(nodes)) >= LEAK_RISES


def dispensable(ledger: Ledger) -> list[Process]:
    """Return the processes that ended long ago, and have nothing to add to any later verdict.

    A job may start new workers for every epoch, so their records must not pile up.
    """
    running = {process.pid for process in ledger.seen.tree.running}
    ended = [process for process in ledger.processes if process.started.process not in running]
    if len(ended) <= _REMEMBERED:
        return []
    needed = {r.process for r in ledger.rows if r.is_a_leak or r.is_in_doubt or r.limit_bytes}
    needed.add(max(ended, key=lambda process: process.progress.peak))
    needed.add(max(ended, key=lambda process: max(process.peaks_of_copies, default=0)))
    ids = {process.started.process for process in ledger.processes}
    parents = {process.started.parent for process in ledger.processes}
    return [
        process
        for process in sorted(ended, key=lambda process: process.progress.time)[:-_REMEMBERED]
        if process not in needed and process.started.process not in parents
        if (process.end.is_complete if process.end else process.started.parent in ids)
        if not (process.broken or process.failures or process.gradients)
        if not loops.why_cut_short(process, ledger.sources)
    ]


def doubt_about(row: Row, ledger: Ledger) -> str:
    rise, what = row.rise, f"`{row.holder.name}`" if row.holder else "native memory"
    gain = size(rise.whole_gain.total)
    if row.kind in COUNTED:
        what, gain = f"the number of {row.kind}", f"{rise.whole_gain.objects:,}"
    elif row.member and not row.process:
        what = f"the memory of `{row.member.name}`, which the probe did not reach,"
    elif row.member:
        what = f"the memory of `{row.member.name}`"
    when = "" if rise.step == TIME else f" in {loops.step_name(rise.step, ledger.sources)}"
    return _DOUBTS[rise.course].format(what=what, gain=gain, when=when)


def _notes(ledger: Ledger) -> Iterator[str]:
    if any(not process.started.walks_in_a_copy for process in ledger.processes):
        yield _IN_THE_JOB
    refusals = ledger.seen.refusals
    for reason in dict.fromkeys(refusals.values()):
        ids = [str(pid) for pid in refusals if refusals[pid] == reason]
        which = f"Process {ids[0]} was" if len(ids) == 1 else f"Processes {', '.join(ids)} were"
        yield f"{which} read only from outside: {reason}."


def _failures(ledger: Ledger) -> Iterator[str]:
    yield from filter(None, [ledger.seen.failure, *(p.broken for p in ledger.processes)])
    for process in ledger.processes if ledger.seen.is_over else ():
        if 2 * len(process.timeline.surveyed) < process.surveys_begun > 1:
            yield next(iter(process.failures), "most of its snapshots crashed or hung")


def _least_leak(turn: str, turns: int, ledger: Ledger) -> int:
    """Return the least growth in each step, of any kind, that would have been reported."""
    has_counters = all(p.last_survey.counters.used for p in ledger.processes if p.last_survey)
    least = unheld.LEAST_NATIVE_BYTES if has_counters else unheld.LEAST_PAGE_BYTES
    # The first steps are warm-up.
    return max(LEAST_OBJECT_BYTES, round(least / max(turns - 4, 1)))
