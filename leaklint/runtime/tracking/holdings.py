"""Finds the holders of a process that rise, each counted once: a part, and not also the whole."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..messages import Description
from ..meter import Amount
from ..units import THREAD_BYTES
from .orphans import ORPHANS
from .rises import LARGE_BYTES, LEAK_RISES, LEAST_DATA_BYTES, Course, Rise, rise_of
from .surveyor import EVERYTHING
from .timeline import Point, Timeline

#: A holder is named for itself if this share of its growth is not in one of its parts.
OWN_SHARE = 0.3
#: Fewer rises than this are those of something that was made and filled once.
_REPEATED = 3
_LEAST_OF_THE_REST = 2**18
_ALL_VARIABLES = Description(EVERYTHING, "the variables that keep being added", ())


class Growth(NamedTuple):
    holder: Description
    rise: Rise


def rising(timeline: Timeline, ran_out: bool = False) -> list[Growth]:
    """Return each holder that has risen on its own account, whatever became of it."""
    found: dict[str, Growth] = {}
    for key, holder in timeline.descriptions.items():
        if rise := _rise_of(holder, timeline, ran_out):
            found[key] = Growth(holder, rise)
    parts = _nearest_parts(found)
    own = [
        growth
        for key, growth in found.items()
        if _is_its_own(growth.rise, parts.get(key, []), timeline)
        and not _is_moved(growth, timeline)
    ]
    return [*own, *_of_the_rest(own, timeline)]


def missed(timeline: Timeline, moment: int) -> int:
    """Return the bytes that the allocators had given out at a moment, and that the walk did not find."""
    counters = timeline.moments[moment].counters
    assert counters is not None
    held = timeline.at(EVERYTHING, moment)
    return (
        counters.used + counters.on_devices - (held.total if counters.used else held.device_bytes)
    )


def outermost(holders: Sequence[Description]) -> set[str]:
    """Return the keys of those of these holders that are no part of another of them."""
    keys = {holder.key for holder in holders}
    return {holder.key for holder in holders if keys.isdisjoint(holder.parents)}


def is_elusive(key: str, timeline: Timeline) -> bool:
    """Return whether the walk has missed a holder that it had found before, and that was still there."""
    return len(_while_in_reach(key, timeline)) < len(timeline.surveyed)


def _rise_of(holder: Description, timeline: Timeline, ran_out: bool) -> Rise | None:
    points, cut = _while_in_reach(holder.key, timeline), timeline.cut_short.get(holder.key, set())
    if holder.kind == "threads":  # whoever started a thread may hold all its objects
        points = [(m, a.plus(Amount(object_bytes=a.objects * THREAD_BYTES))) for m, a in points]
    highest = max(amount.total for _, amount in points)

    def judged(series: list[Point]) -> Rise | None:
        return rise_of(
            series,
            timeline,
            noise=max(highest / 50 * (holder.key in timeline.estimated), variation(series)),
            ran_out=ran_out,
            is_never_data=holder.kind in ("hooks", "figures", "garbage", "threads")
            or (holder.key == ORPHANS and bool(holder.tests)),
        )

    rise = _of_garbage(points, judged, timeline) if holder.kind == "garbage" else judged(points)
    if cut and (exact := judged([point for point in points if point[0] < min(cut)])):
        # The rate is that of the part which could be walked, and the counters show how it went on.
        whole = judged(_extended(points, cut, timeline)) if exact.rises > 2 else rise
        rise = whole and replace(exact, course=whole.course, points=whole.points)
    if rise and holder.kind in ("hooks", "figures") and rise.gain.objects + rise.gain.bytes:
        return replace(rise, is_noticeable=True)
    if rise and rise.course is Course.LEAK and not ran_out and _is_a_few_jumps(rise, timeline):
        return replace(rise, course=Course.BRIEF)
    return rise


def _is_a_few_jumps(rise: Rise, timeline: Timeline) -> bool:
    """Return whether an object owes its size to a few jumps, and its other rises only to a trickle.

    A trainer does that as it keeps its latest batch, and counts its steps.
    """
    if rise.gain.objects or rise.gain.nodes or rise.is_spread:
        return False
    jumps = (
        b.total - a.total >= LEAST_DATA_BYTES * max(timeline.steps(rise.step, first, last), 1)
        for (first, a), (last, b) in zip(rise.points, rise.points[1:])  # noqa: B905
    )
    return rise.is_noticeable and sum(jumps) < LEAK_RISES


def _while_in_reach(key: str, timeline: Timeline) -> list[Point]:
    """Return a holder's points, without those at which the walk missed it although it was there.

    No variable leads to a library's paused generator that a loop reads from, for example, or to the
    frames of an error that is ending the process.
    """
    found: list[Point] = []
    for moment, amount in timeline.points(key):
        last, before = found[-1] if found else (moment, amount)
        has_vanished = before.total > 0 and not amount.total
        is_missed = has_vanished and (
            _is_unaccounted(before, last, moment, timeline)
            or _is_back(key, before, moment, timeline)
        )
        if not is_missed:
            found.append((moment, amount))
    return found


def _is_unaccounted(amount: Amount, last: int, moment: int, timeline: Timeline) -> bool:
    """Return whether the walk has begun to miss about this much since the moment `last`."""
    return (
        missed(timeline, moment) - missed(timeline, last) > 0.9 * amount.total > _LEAST_OF_THE_REST
    )


def _is_back(key: str, amount: Amount, moment: int, timeline: Timeline) -> bool:
    """Return whether the user's code had stopped by `moment`, and the last survey still found this much."""
    final = timeline.surveyed[-1]
    has_stopped = not (timeline.moments[moment].stack or timeline.taken(moment, final))
    return has_stopped and timeline.at(key, final).total >= amount.total


def _of_garbage(
    points: list[Point], judged: Callable[[list[Point]], Rise | None], timeline: Timeline
) -> Rise | None:
    """Judge garbage, which falls at each collection. Its rate is that between two of those."""
    rise, runs = judged(points), [*between_falls(points)]
    if rise and len(runs) > 3 and _is_a_large_pile(points):
        return replace(rise, course=Course.LEAK, is_noticeable=True)
    if rise and len(runs) > 1:
        # One or two collections show no level.
        steady = judged(max(runs, key=lambda run: len({amount.total for _, amount in run})))
        course = rise.course if len(runs) > 3 or not steady else steady.course
        rises = sum(len({amount.total for _, amount in run}) - 1 for run in runs)
        is_enough = course is Course.BRIEF and len(runs) <= 3 and rises > LEAK_RISES
        rise = steady and replace(steady, course=Course.LEAK if is_enough else course)
    if rise and (early := judged(_before_a_collection(rise.points, timeline))):
        return replace(
            rise, step=early.step, gain=early.gain, steps=early.steps, seconds=early.seconds
        )
    return rise


def _is_a_large_pile(points: Sequence[Point]) -> bool:
    """Return whether the collector lets much pile up, and not only the one thing that was dropped last."""
    sizes = [amount.total for _, amount in points]
    jumps = [b - a for a, b in zip(sizes, sizes[1:]) if b - a > max(sizes) / 20]  # noqa: B905, RUF007
    return (
        max(sizes) > LARGE_BYTES and max(sizes) > _REPEATED * sorted(jumps or [0])[len(jumps) // 2]
    )


def variation(points: Sequence[Point]) -> int:
    """Return by how much a value differs from step to step, as a batch that is padded does.

    Snapshots are taken when memory is high, so such a value sets many new peaks by chance. What
    gains entries, tensors or graphs is no such value, and nor is an array that only ever gets longer.
    """
    sizes = [amount for _, amount in points if amount.total]
    if len({(a.objects, a.tensors) for a in sizes}) > 1 or any(amount.nodes for amount in sizes):
        return 0
    falls = [a.total - b.total for a, b in zip(sizes, sizes[1:]) if b.total < a.total]  # noqa: B905, RUF007
    return 2 * sorted(falls)[(len(falls) - 1) // 2] if len(falls) > 1 else 0


def _before_a_collection(points: Sequence[Point], timeline: Timeline) -> list[Point]:
    """Return the points up to the first sign of a collection of garbage.

    Between distant samples, a collection shows as no fall, but only as a slower rise.
    """
    rates = [
        (b.total - a.total) / max(timeline.taken(first, last).values(), default=1)
        for (first, a), (last, b) in zip(points, points[1:])  # noqa: B905, RUF007
    ]
    usual = sorted(rates)[len(rates) // 2]
    end = next((n for n in range(4, len(rates)) if rates[n] < 0.8 * usual), len(rates))
    return [*points[: end + 1]]


def _extended(points: list[Point], cut: set[int], timeline: Timeline) -> list[Point]:
    """Return a graph's sizes, with an estimate added where it was too long to walk.

    The graph is given all that the walk has missed since it was last walked in full.
    """
    found, base = [], 0
    for moment, amount in points:
        base = base if moment in cut else missed(timeline, moment)
        extra = max(missed(timeline, moment) - base, 0)
        found.append((moment, amount.plus(Amount(object_bytes=extra))))
    return found


def between_falls(points: list[Point]) -> Iterator[list[Point]]:
    """Yield the runs in which a series does not fall."""
    falls = [n for n in range(1, len(points)) if points[n][1].total < points[n - 1][1].total]
    return (points[start:end] for start, end in zip([0, *falls], [*falls, None]))  # noqa: B905


def _of_the_rest(known: list[Growth], timeline: Timeline) -> list[Growth]:
    """Return the growth that no one holder shows, as when it passes from one to another."""
    grown = [growth.holder for growth in known if _is_judged_by_itself(growth.rise)]
    apart = [*grown, *(growth.holder for growth in known if _is_a_buffer(growth, timeline))]
    rise = _rise_without(apart, timeline)
    # A graph also looks level once it is too long to walk.
    exact = known if timeline.first_cut is None else []
    if levels := [growth.holder for growth in exact if rise and _is_its_level(growth.rise, rise)]:
        apart += levels
        rise = _rise_without(apart, timeline)
    if rise is None or any(_outgrows(holder.key, rise, timeline) for holder in grown):
        return []
    keys = outermost(apart)

    def gain_of(holder: Description) -> tuple[bool, int]:
        gain = timeline.at(holder.key, rise.last).total - timeline.at(holder.key, rise.first).total
        return gain > rise.gain.total / 2, len(holder.parents)

    others = (holder for holder in timeline.descriptions.values() if holder.key not in keys)
    latest = max(others, key=gain_of, default=_ALL_VARIABLES)
    return [Growth(latest if gain_of(latest)[0] else _ALL_VARIABLES, rise)]


def _rise_without(holders: Sequence[Description], timeline: Timeline) -> Rise | None:
    """Return the rise of all that the walk finds outside these holders."""
    keys, cut = outermost(holders), timeline.first_cut
    rest = [
        (m, functools.reduce(Amount.less, (timeline.at(key, m) for key in keys), whole))
        for m, whole in timeline.points(EVERYTHING)
        if cut is None or m < cut
    ]
    kinds = dict.fromkeys(timeline.moments[moment].kind for moment, _ in rest)
    rises = filter(None, (_at_one_kind(kind, rest, timeline) for kind in kinds))
    return max(rises, key=lambda rise: rise.course is Course.LEAK, default=None)


def _outgrows(key: str, rest: Rise, timeline: Timeline) -> bool:
    """Return whether a holder gained more than the rest, both early and late in the rise of that.

    The rest may then be only the entries that are on their way into it.
    """
    points, half = rest.points, (rest.points[0][1].total + rest.held.total) / 2
    middle = next(point for point in reversed(points) if point[1].total <= half)
    return all(
        timeline.at(key, last).total - timeline.at(key, first).total >= b.total - a.total
        for (first, a), (last, b) in ((points[0], middle), (middle, points[-1]))
    )


def _is_judged_by_itself(rise: Rise) -> bool:
    """Return whether a holder has risen often enough for its own course to stand, even an unclear one."""
    least = LEAK_RISES if rise.course is Course.BRIEF else _REPEATED
    return rise.course is not Course.LEVELLED and rise.rises >= least


def _is_its_level(own: Rise, whole: Rise) -> bool:
    """Return whether one holder that filled up and levelled off is most of a rise.

    A trickle beside it would make the whole seem to go on.
    """
    has_filled = own.course is Course.LEVELLED and own.rises >= LEAK_RISES
    has_filled = has_filled and len([*between_falls([*own.points])]) == 1
    return has_filled and own.whole_gain.total > whole.whole_gain.total / 2


def _at_one_kind(kind: str, points: list[Point], timeline: Timeline) -> Rise | None:
    """Return the rise among the samples of one kind of step, if it is large and spread out enough.

    Only samples of one kind are taken at the same point of a step, but later ones can show a level.
    """
    own = [point for point in points if timeline.moments[point[0]].kind == kind]
    last, level = own[-1]
    # A later sample that is much higher shows no level.
    most = level.total + level.less(own[0][1]).total / 10
    flat = ((moment, size) for moment, size in points if moment > last and size.total <= most)
    later = [(moment, level := min(size, level, key=lambda a: a.total)) for moment, size in flat]
    estimates = [timeline.at(key, last).total for key in timeline.estimated]
    rise = rise_of([*own, *later], timeline, noise=max(estimates, default=0) / 50)
    if rise is None or rise.rises < LEAK_RISES or rise.course in (Course.LEVELLED, Course.LOADED):
        return None
    least = _LEAST_OF_THE_REST if rise.course is Course.LEAK else LARGE_BYTES
    return rise if rise.is_spread and rise.gain.total > least else None


def _is_a_buffer(growth: Growth, timeline: Timeline) -> bool:
    """Return whether a holder is emptied and filled again, to about the size of its first filling.

    One that gets ever fuller may be passing a leak to and fro.
    """
    if growth.rise.course is not Course.LEVELLED or growth.rise.rises < LEAK_RISES:
        return False
    points = [p for p in timeline.points(growth.holder.key) if p[0] >= growth.rise.first]
    first, *later = (run[-1][1].total for run in between_falls(points))
    return first / 2 < max(later, default=0) < first * 1.5


def _nearest_parts(found: Mapping[str, Growth]) -> dict[str, list[Growth]]:
    """Return, for each holder, its outermost parts that have risen again and again."""
    parts: dict[str, list[Growth]] = {}
    repeated = {key for key, growth in found.items() if growth.rise.rises >= _REPEATED}
    for key in repeated:
        for outer in found[key].holder.parents:
            parts.setdefault(outer, []).append(found[key])
            if outer in repeated:
                break
    return parts


def _is_its_own(rise: Rise, parts: Iterable[Growth], timeline: Timeline) -> bool:
    # The entries of a container that gains some have each been filled once, and are its own growth.
    has_gained = rise.gain.objects >= _REPEATED
    keys = [holder.key for holder, own in parts if not has_gained or own.course is Course.LEAK]
    first, then = rise.points[len(rise.points) > 2]
    gains = (timeline.at(key, rise.last).total - timeline.at(key, first).total for key in keys)
    gain = rise.held.total - then.total
    # The counters extend a graph that was cut short, which the plain sizes of its parts do not show.
    is_cut = any(rise.last in timeline.cut_short.get(key, ()) for key in keys)
    return not is_cut and gain - sum(gains) >= OWN_SHARE * gain


def _is_moved(growth: Growth, timeline: Timeline) -> bool:
    """Return whether another holder has lost, step for step, what this one has gained."""
    rise = growth.rise
    if rise.course is Course.LEVELLED or not rise.is_noticeable:
        return False
    moments = [rise.points[len(rise.points) * n // 3][0] for n in (1, 2)] + [rise.last]
    gain = rise.held.total - dict(rise.points)[moments[0]].total
    for key in timeline.changing(3):
        first, middle, last = (timeline.at(key, moment) for moment in moments)
        is_drained = first.objects > middle.objects > last.objects
        if is_drained and 0.7 * gain < first.total - last.total < 1.5 * gain:
            return True
    return False
