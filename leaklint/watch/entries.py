"""Turns a ledger's rows into the entries of a report. Workers that run the same code are one entry."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from leaklint.findings import Holder, Unexplained
from leaklint.report.wording import shown_line
from leaklint.runtime.messages import Holding
from leaklint.runtime.meter import Amount
from leaklint.watch import cures, libraries
from leaklint.watch.ledger import Ledger
from leaklint.watch.loops import step_name
from leaklint.watch.process import Process
from leaklint.watch.rows import Row

_MAX_POINTS, _LARGEST = 60, 5


def grouped(rows: Iterable[Row], ledger: Ledger) -> list[list[Row]]:
    """Put together the rows that are one leak: one line and cause, in each layer, list or worker."""
    groups: dict[object, list[Row]] = {}
    for row in rows:
        name, rank = row.holder.name if row.holder else None, _rank_of(row)
        where = None if ledger.is_a_worker(row) else (row.process, id(row.member))
        what = (row.cause, row.lines[0], bool(name)) if row.lines else (row.kind, _outer(name))
        # Each compilation fills several of torch's tables.
        key = row.cause if row.cause == "recompiles" else what
        groups.setdefault((key, rank, where), []).append(row)
    return [
        sorted(group, key=lambda row: (row.kind != "threads", -_per_second(row)))
        for group in groups.values()
    ]


def in_a_thousand_steps(group: Sequence[Row]) -> Amount:
    """Return what one process of a group gains in a thousand steps, so that fractions are kept."""
    first, total = group[0], Amount()
    for row in _of_one_process(group):
        is_alike = row.rise.step == first.rise.step
        steps = (
            row.rise.steps
            if is_alike
            else first.rise.steps * row.rise.seconds / (first.rise.seconds or 1)
        )
        total = total.plus(row.rise.gain.times(1000 / (steps or 1)))
    return total


def entry_of(group: Sequence[Row], ledger: Ledger) -> Unexplained:
    first, gain = group[0], in_a_thousand_steps(group)
    holder, rise = first.holder, first.rise
    own = _of_one_process(group)
    workers = len({(row.process, id(row.member)) for row in group}) * ledger.is_a_worker(first)
    per_second = sum(map(_per_second, own))
    points = rise.points[:: -(-len(rise.points) // _MAX_POINTS)][:-1]
    share, began = per_second / (_per_second(first) or 1), ledger.seen.began
    is_on_devices = gain.device_bytes > (gain.bytes or gain.total) / 2
    return Unexplained(
        "workers" if workers and first.kind == "resident" else first.kind,
        round(gain.figure / 1000),
        step_name(rise.step, ledger.sources),
        round(gain.nodes / 1000, 1),
        shown_line(holder.made_at) if holder and holder.made_at else None,
        tuple(holder.links) if holder else (),
        _rank_of(first),
        _common_name([row.holder.name for row in own if row.holder]),
        next(map(shown_line, first.lines), None),
        sum(row.rise.held.total for row in own),
        round(per_second),
        None if first.limit_bytes else _seconds_left(group, gain, is_on_devices, ledger),
        workers,
        tuple(
            (round(first.timeline.moments[moment].time - began, 4), round(amount.total * share))
            for moment, amount in (*points, rise.points[-1])
        ),
        tuple(device for device, _ in gain.devices) if is_on_devices else (),
        first.limit_bytes and sum(row.limit_bytes or 0 for row in own),
        first.member.name if first.member and not (first.process or workers) else None,
        first.cause or None,
        cures.help_for(first, ledger.sources, ledger.advice) if first.cause else None,
        first.library_at and shown_line(first.library_at),
        first.library_at and libraries.package_of(first.library_at.rpartition(":")[0]),
        round(
            in_a_thousand_steps([row for row in own if row.kind == first.kind]).objects / 1000, 1
        ),
    )


def entries_of(groups: Iterable[Sequence[Row]], ledger: Ledger) -> tuple[Unexplained, ...]:
    """Return the report's entry for each group of rows, with the fastest growth first."""
    found = (entry_of(group, ledger) for group in groups)
    return tuple(sorted(found, key=lambda entry: -entry.bytes_per_second * max(entry.workers, 1)))


def largest(processes: Iterable[Process]) -> tuple[Holder, ...]:
    found = [
        holder_of(holding, process)
        for process in processes
        for holding in (process.last_survey.largest if process.last_survey else ())
        if holding.bytes
    ]
    return tuple(sorted(found, key=lambda holder: -holder.bytes)[:_LARGEST])


def holder_of(holding: Holding, process: Process) -> Holder:
    return Holder(holding.holder, holding.bytes, tuple(holding.links), process.started.rank)


def _common_name(names: Sequence[str]) -> str | None:
    """Return a name that covers the holders that are like the first, such as those of all layers."""
    alike = {name for name in names if _outer(name) == _outer(names[0])}
    if len(alike) < 2:
        return next(iter(names), None)
    in_any_layer = {*map(_in_any_layer, alike)}
    return in_any_layer.pop() if len(in_any_layer) == 1 else _outer(names[0])


def _of_one_process(group: Sequence[Row]) -> list[Row]:
    first = group[0]
    return [row for row in group if row.process is first.process and row.member is first.member]


def _seconds_left(
    group: Sequence[Row], gain: Amount, is_on_devices: bool, ledger: Ledger
) -> int | None:
    """Return the time until the host, or the first of its devices, is full."""
    first = group[0]
    if not is_on_devices:
        # All the ranks and workers on a host fill the same memory.
        others = (row for row in ledger.rows if row.is_a_leak and row.process is not first.process)
        alike = (row for row in others if row not in group and not row.rise.gain.device_bytes)
        per_second = sum(map(_per_second, (*group, *alike)))
        return int(ledger.seen.free_bytes // per_second) if per_second else None
    rooms, per_second = first.process.rooms if first.process else {}, round(_per_second(first))
    left = (
        room / (size / gain.device_bytes)
        for name, size in gain.devices
        if (room := rooms.get(name))
    )
    return min((int(room // per_second) for room in left if per_second), default=None)


def _per_second(row: Row) -> float:
    return row.rise.gain.total / max(row.rise.seconds, 1e-6)


def _rank_of(row: Row) -> int | None:
    return row.process.started.rank if row.process else None


def _outer(holder: str | None) -> str:
    """Return a holder's name without its last key or attribute, and with `*` for layer numbers.

    The lists of one dict, or of one metric, that one line fills then count as one holder.
    """
    return re.sub(r"(\[[^][]*\]|\.\w+)( in .*)?$", r"\2", _in_any_layer(holder))


def _in_any_layer(holder: str | None) -> str:
    return re.sub(r"(?<=\.)\d+\b|(?<=\[)\d+(?=\]\.)", "*", holder or "")
