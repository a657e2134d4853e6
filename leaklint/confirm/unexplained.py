"""Growth of a whole process that its confirmed findings do not account for."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter

from leaklint.confirm.child import Event
from leaklint.confirm.judge import BYTES, GROWING, NODES, loop_name, shown_line
from leaklint.confirm.probe.trend import MIN_SAMPLES, WARM_UP, Trend, trend
from leaklint.findings import Confirmation, Unexplained

#: Resident sizes creep by less than this as allocators settle.
_NOTICEABLE_BYTES = 16 * 1024 * 1024
#: A history of scalars, at a few bytes a turn, is no one's problem.
_NOTICEABLE_TENSOR_BYTES_PER_TURN = 256
#: Findings that hold this share of the growth are taken to explain it.
_EXPLAINED_SHARE = 0.7

_Figure = Callable[[Event], int]


def censuses(events: list[Event]) -> list[list[Event]]:
    """Those of each loop that ran long enough, the longest first."""
    by_loop: dict[str, list[Event]] = {}
    for event in events:
        if event["event"] == "census":
            by_loop.setdefault(event["loop"], []).append(event)
    long_enough = (samples for samples in by_loop.values() if len(samples) >= MIN_SAMPLES)
    return sorted(long_enough, key=len, reverse=True)


def unexplained(
    events: list[Event], verdicts: list[Confirmation], rank: int | None
) -> list[Unexplained]:
    """Only the last long loop counts: loading a dataset, before it, grows by design."""
    loops = censuses(events)
    if not loops:
        return []
    order = {id(event): position for position, event in enumerate(events)}
    last = max(loops, key=lambda samples: order[id(samples[-1])])
    running = [s for s in loops if order[id(s[-1])] >= order[id(last[WARM_UP])]]
    growing = [verdict for verdict in verdicts if verdict.verdict in GROWING]
    for samples in running:
        size, nodes = (
            _slope(samples, lambda s: s["amount"][BYTES]),
            _slope(samples, lambda s: s["amount"][NODES]),
        )
        if size >= _NOTICEABLE_TENSOR_BYTES_PER_TURN or nodes:
            return _of_tensors(events, samples, size, nodes, growing, rank)
    found = []
    for kind, key in (
        ("cuda-reserved", "reserved"),
        ("resident", "resident"),
        ("workers", "workers"),
    ):
        per_turn = _slope(last, itemgetter(key))
        if (
            not growing
            and per_turn * (last[-1]["turn"] - last[WARM_UP]["turn"]) > _NOTICEABLE_BYTES
        ):
            found.append(Unexplained(kind, round(per_turn), loop_name(last[0]["loop"]), rank=rank))
    return found


def _of_tensors(
    events: list[Event],
    samples: list[Event],
    size: float,
    nodes: float,
    growing: list[Confirmation],
    rank: int | None,
) -> list[Unexplained]:
    turn = loop_name(samples[0]["loop"])
    if any(verdict.turn != turn for verdict in growing):
        return []  # figures per turn of different loops cannot be compared
    size_left = size - sum(verdict.bytes_per_turn or 0 for verdict in growing)
    nodes_left = nodes - sum(verdict.nodes_per_turn or 0 for verdict in growing)
    is_much = size_left >= _NOTICEABLE_TENSOR_BYTES_PER_TURN and size_left > size * (
        1 - _EXPLAINED_SHARE
    )
    if not is_much and nodes_left <= nodes * (1 - _EXPLAINED_SHARE):
        return []
    survivor = next((event for event in events if event["event"] == "survivor"), None)
    return [
        Unexplained(
            "tensors",
            max(round(size_left), 0),
            turn,
            max(round(nodes_left, 1), 0),
            shown_line(survivor["line"]) if survivor else None,
            tuple(survivor["links"]) if survivor else (),
            rank,
        )
    ]


def _slope(samples: list[Event], figure: _Figure) -> float:
    """The growth per turn, or 0 unless it keeps rising."""
    if trend([figure(sample) for sample in samples]) is not Trend.RISING:
        return 0.0
    first, last = samples[WARM_UP], samples[-1]
    return float((figure(last) - figure(first)) / (last["turn"] - first["turn"]))
