"""The peak of a job: where it was, what was live, and what could be saved."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.findings import Peak, Saving
from leaklint.report.wording import shown_line
from leaklint.runtime.messages import Summit
from leaklint.runtime.tracking.orphans import ORPHANS
from leaklint.runtime.tracking.steps import BACKWARD_PASS
from leaklint.runtime.tracking.surveyor import EVERYTHING
from leaklint.watch.entries import holder_of
from leaklint.watch.ledger import Ledger
from leaklint.watch.process import Process
from leaklint.watch.rows import Row

#: A saving is listed if it is this share of the peak.
_WORTH = 1 / 20


def peak_of(ledger: Ledger) -> Peak | None:
    """Return the job's peak of memory, described by the process that got highest."""
    host = max(ledger.reaped_peak, ledger.highest_resident)
    looks = [(summit, process) for process in ledger.processes for summit in process.summits]
    moments = (moment for process in ledger.processes for moment in process.timeline.moments)
    pinned = max((moment.counters.pinned for moment in moments if moment.counters), default=0)
    if not looks:
        return Peak(host, pinned_bytes=pinned) if host else None
    summit, process = max(looks, key=lambda look: _merit(look[0]))
    # Several processes may share a device, and the highest comes last.
    devices = dict(sorted(pair for p in ledger.processes for pair in p.progress.device_peaks))
    highest = max(devices.values(), default=host)
    savings = (
        *(() if _leaked(ledger, "graph") else _unused_graph(summit, process)),
        *_unread(summit),
        *_collected(summit, process, ledger),
    )
    parts = dict(summit.parts)
    parts["temporaries and native memory"] = max(summit.counters.level - sum(parts.values()), 0)
    return Peak(
        highest,
        summit.at and shown_line(summit.at),
        summit.phase,
        tuple(summit.shapes),
        {name: size for name, size in parts.items() if size},
        dict(summit.activations),
        tuple(holder_of(holding, process) for holding in summit.holders),
        tuple(sorted((s for s in savings if s.bytes > highest * _WORTH), key=lambda s: -s.bytes)),
        {"host": host, **devices},
        _why_it_ran_out(summit, process, ledger),
        pinned,
    )


def _merit(summit: Summit) -> int:
    """Return a score for choosing among snapshots of a peak: its level plus the bytes that it explains.

    Of two that are about as high, the one that accounts for more is the better.
    """
    return summit.counters.level + sum(size for _, size in summit.parts)


def _unused_graph(summit: Summit, process: Process) -> Iterator[Saving]:
    """Yield what `no_grad` would save at the peak, where that can be told.

    A graph is unused if it was gone when the next backward pass began, or none ever did.
    """
    passes = summit.backward_passes
    if passes is None or summit.phase == BACKWARD_PASS or not summit.at:
        return
    later = (s for s in process.summits if s.is_before_backward and s.backward_passes == passes + 1)
    if (after := next(later, None)) and not after.is_cut_short:
        kept = {number for number, _ in after.nodes}
    elif process.end and process.end.is_complete and process.progress.backward_passes == passes:
        kept = set()
    else:
        return
    yield Saving(
        "unused-graph",
        shown_line(summit.at),
        sum(size for number, size in summit.nodes if number not in kept),
        "This records a graph that no backward pass uses. Run it under `with torch.no_grad():`.",
    )


def _unread(summit: Summit) -> Iterator[Saving]:
    for line, held in summit.unread:
        before = f" before {shown_line(summit.at)}" if summit.at else ""
        cure = f"Put `del {held.holder}` right after its last use, so that it goes{before} runs."
        text = f"`{held.holder}` is held at the peak, and its value is not read again. {cure}"
        yield Saving("unused-variable", shown_line(line), held.bytes, text)


def _collected(summit: Summit, process: Process, ledger: Ledger) -> Iterator[Saving]:
    """Yield the largest container that each line fills in the peak's pass, or in one that is as high."""
    done = {line for row in ledger.rows if row.is_a_leak for line in row.lines}
    rows = (row for row in ledger.rows if row.process is process and row.cause == "container")
    for row in sorted(rows, key=lambda row: -row.rise.held.total):
        rise, moments, holder = row.rise, row.timeline.moments, row.holder
        line = next(iter(row.lines), summit.at)
        if row.is_a_leak or line in done or not (line and holder and holder.key != ORPHANS):
            continue
        gone, top = _emptied_at(row, holder.key), moments[rise.last].counters
        is_as_high = top and summit.counters.level - top.level < rise.held.total / 8
        if gone and (is_as_high or moments[rise.first].time < summit.time < moments[gone].time):
            done.add(line)
            held = max([rise.held.total, *(h.bytes for h in summit.holders if h.key == holder.key)])
            is_one_array = not (rise.gain.objects or rise.gain.tensors)
            yield Saving(
                "collected",
                shown_line(line),
                held * (2 if is_one_array else 1),  # which grows by being copied
                f"`{holder.name}` fills during one pass and is emptied after it. Reduce each "
                "batch to what is needed, such as a count or an `argmax`, before it is collected.",
            )


def _emptied_at(row: Row, key: str) -> int:
    """Return the first moment at which a holder's memory was free again, or else 0.

    Memory that outlasts its holder by longer than it took to fill has only got another name.
    """
    rise, timeline = row.rise, row.timeline

    def lost(key: str, moment: int) -> int:
        return timeline.at(key, rise.last).total - timeline.at(key, moment).total

    half = rise.held.total / 2
    without = [m for m in timeline.surveyed if m > rise.last and lost(key, m) > half]
    freed = next((n for n, moment in enumerate(without) if lost(EVERYTHING, moment) > half), None)
    if freed is None:
        return 0
    lingered = timeline.seconds(without[0], without[max(freed - 1, 0)])
    return without[freed] if lingered < timeline.seconds(rise.first, rise.last) else 0


def _why_it_ran_out(summit: Summit, process: Process, ledger: Ledger) -> str | None:
    if ledger.end_of(process).cause != "out-of-memory":
        return None
    counters = process.last_survey.counters if process.last_survey else summit.counters
    reserved = sum(size for _, size in counters.reserved)
    scattered = _leaked(ledger, "fragmentation", "device-cache")
    spare = max(reserved - counters.on_devices, scattered)
    shares = {"growth": _leaked(ledger) - scattered, "fragmentation": spare}
    shares["one large step"] = (reserved or counters.resident) // 4
    return max(shares, key=shares.__getitem__)


def _leaked(ledger: Ledger, *causes: str) -> int:
    """Return what the leaks with these causes have gained, or with no causes, all of them."""
    leaks = (row for row in ledger.rows if row.is_a_leak and (row.cause in causes or not causes))
    return sum(row.rise.whole_gain.total for row in leaks)
