"""The holders that grow in a command's processes, and whether findings account for them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from leaklint.confirm.judge import loop_name, shown_line
from leaklint.confirm.transcript import Transcript
from leaklint.findings import Confirmation, Holder, Unexplained
from leaklint.report.wording import counted
from leaklint.runtime.messages import Growth, Started, Survey

_TOO_SHORT = "it took fewer than 8 iterations, batches or requests, and under 10 seconds"
_DOUBTS = {
    "suspect": "`{holder}` rose in {step}, too briefly or irregularly to tell whether it stops",
    "slowing": "`{holder}` was still rising in {step}, ever more slowly",
    "loaded": "`{holder}` grew in {step}, which may only have been loading data",
    "overflowed": "its variables lead to more objects than a snapshot reads",
}


def growing(processes: Sequence[Transcript], free_bytes: int | None) -> list[Unexplained]:
    """Largest first. Workers that run the same code are one entry."""
    starts = {process: process.last(Started) for process in processes}
    began = min((start.time for start in starts.values() if start), default=0)
    stepping = {start.process for p, start in starts.items() if start and _has_stepped(p)}
    groups: dict[object, list[tuple[Unexplained, float, float]]] = {}
    for process, start in starts.items():
        survey = process.last(Survey)
        for growth in survey.growth if survey and start else ():
            assert survey is not None and start is not None
            room = _room_for(growth, survey) if growth.devices else free_bytes
            entry = _entry(growth, start, began, start.parent in stepping, room)
            key = entry.kind, entry.stored_at or entry.holder, entry.rank, entry.workers
            own = key if entry.workers else (*key, start.process, _outer(entry.holder))
            groups.setdefault(own, []).append((entry, start.time - began, entry.samples[-1][0]))
    merged = (
        _merged([entry for entry, _, _ in group])
        for group in groups.values()
        if not _is_replaced(group)
    )
    return sorted(merged, key=lambda entry: -entry.bytes_per_second * max(entry.workers, 1))


def _room_for(growth: Growth, survey: Survey) -> int | None:
    """By how much it can grow before the first of its devices is full."""
    rooms = dict(survey.rooms)
    known = (room / share for name, share in growth.devices if (room := rooms.get(name)))
    return min(map(int, known), default=None)


def _has_stepped(process: Transcript) -> bool:
    """A launcher has not, and so its children are no workers."""
    return process.last(Survey) is not None


def _entry(
    growth: Growth, start: Started, began: float, is_a_worker: bool, room: int | None
) -> Unexplained:
    return Unexplained(
        "workers" if is_a_worker and growth.kind == "resident" else growth.kind,
        growth.bytes_per_step,
        loop_name(growth.step),
        growth.nodes_per_step,
        growth.made_at and shown_line(growth.made_at),
        tuple(growth.links),
        start.rank,
        growth.holder,
        growth.stored_at and shown_line(growth.stored_at),
        growth.held_bytes,
        growth.bytes_per_second,
        room // growth.bytes_per_second if room and growth.bytes_per_second else None,
        int(is_a_worker),
        tuple((round(start.time - began + seconds, 4), size) for seconds, size in growth.points),
        tuple(name for name, _ in growth.devices),
    )


def _outer(holder: str | None) -> str:
    """The lists of one dict, or of one metric, that one line fills are one holder."""
    holder = _in_any_layer(holder)
    return re.sub(r"(\[[^][]*\]|\.\w+)( in .*)?$", r"\2", holder)


def _in_any_layer(holder: str | None) -> str:
    return re.sub(r"(?<=\.)\d+\b", "*", holder or "")


def _is_replaced(group: list[tuple[Unexplained, float, float]]) -> bool:
    """Whether workers gave way to new ones, as at the end of an epoch, and took their memory along."""
    return bool(group[0][0].workers) and max(s for _, s, _ in group) > min(e for _, _, e in group)


def _merged(entries: list[Unexplained]) -> Unexplained:
    first, count = max(entries, key=lambda entry: entry.bytes_per_second), len(entries)
    per_second = sum(entry.bytes_per_second for entry in entries)
    share = per_second / max(first.bytes_per_second, 1)
    first = replace(
        first,
        seconds_left=first.seconds_left and int(first.seconds_left / max(share, 1)),
        samples=tuple((seconds, round(size * share)) for seconds, size in first.samples),
    )
    if first.workers or count == 1:
        return replace(first, workers=first.workers and count)
    names = {_in_any_layer(entry.holder) for entry in entries}
    return replace(
        first,
        holder=names.pop() if len(names) == 1 else _outer(first.holder),
        bytes_per_turn=round(first.bytes_per_turn * share),
        nodes_per_turn=sum(entry.nodes_per_turn for entry in entries),
        held_bytes=sum(entry.held_bytes for entry in entries),
        bytes_per_second=per_second,
        devices=tuple(sorted({name for entry in entries for name in entry.devices})),
    )


def is_explained(entry: Unexplained, lines: Iterable[str], measured: Confirmation) -> bool:
    """By a finding that was measured to grow, whose own lines and whose evidence's these are."""
    if entry.stored_at in {*map(shown_line, lines)}:
        return True
    name = re.findall(r"\w+", (entry.holder or "").partition(" in ")[0])[-1:]
    is_named = any(word in re.findall(r"\w+", " ".join(measured.chain)) for word in name)
    has_no_variable = not entry.stored_at or (entry.holder or "").startswith(("a cycle", "the "))
    is_alike = entry.bytes_per_turn <= 2 * (measured.bytes_per_turn or 0) or (
        0 < entry.nodes_per_turn <= 2 * (measured.nodes_per_turn or 0)
    )
    return (is_alike and (is_named or has_no_variable)) or (
        is_named and measured.turn != entry.turn
    )


def why_not_judged(processes: Sequence[Transcript]) -> str | None:
    surveys = [(process, survey) for process in processes if (survey := process.last(Survey))]
    watched = [(process, survey.watched) for process, survey in surveys if survey.watched]
    for process, (step, count) in watched:
        if not process.end.is_complete:
            return f"it was watched for only {counted(count, 'iteration')} of {loop_name(step)}"
    for course, holder, step in (survey.doubt for _, survey in surveys if survey.doubt):
        return _DOUBTS[course].format(holder=holder, step=loop_name(step))
    return None if watched else _TOO_SHORT


def largest(processes: Sequence[Transcript], count: int = 5) -> tuple[Holder, ...]:
    found = [
        Holder(holding.holder, holding.bytes, tuple(holding.links), process.rank)
        for process in processes
        for survey in process.every(Survey)[-1:]
        for holding in survey.largest
    ]
    return tuple(sorted(found, key=lambda holder: -holder.bytes)[:count])
