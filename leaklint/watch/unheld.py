"""Finds growth that no holder has: what the allocators and the system count beyond the walk."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from operator import itemgetter

from leaklint.runtime.messages import Counters
from leaklint.runtime.meter import Amount, listed
from leaklint.runtime.tracking.holdings import missed
from leaklint.runtime.tracking.rises import (
    LARGE_BYTES,
    LEAK_RISES,
    LEAST_OBJECT_BYTES,
    Course,
    Rise,
    rise_of,
)
from leaklint.runtime.tracking.steps import ENOUGH_STEPS, OPTIMIZER_STEPS, TIME, is_traced
from leaklint.runtime.tracking.surveyor import EVERYTHING
from leaklint.runtime.tracking.timeline import Moment, Timeline
from leaklint.runtime.trend import interpolated
from leaklint.watch.tree import Member

#: What a row has to gain in all to count. The allocators' counters are exact, and pages are not:
#: a resident size creeps as the allocators settle.
LEAST_NATIVE_BYTES, LEAST_PAGE_BYTES, _LEAST_KEPT_BYTES = 2**20, 2**22, 2**25
#: Native growth of between the two leaves a job unjudged, since many libraries warm up by as much.
#: A few irregular rises leave a job unjudged only from this size on.
_DOUBTED_BYTES = 2**23
_NATIVE_NOISE, _PAGE_NOISE = 2**12, 2**18
#: A process frees its memory in about this time as it ends.
_TEARDOWN_SECONDS = 1.0
_WINDOWS = 32
#: malloc's free memory often rises by up to this much, and then stops.
_SETTLED_BYTES = 2**27


def native(timeline: Timeline, has_a_graph_leak: bool, unjudged: Collection[str]) -> Rise | None:
    """Return the rise of what has been allocated, and that no walk has found.

    Once a leaking graph is too long to walk, what the walk misses is that graph's. `unjudged` has
    the keys of the holders that were found too late or too seldom, and so go on counting here.
    """
    cut = timeline.first_cut if has_a_graph_leak else None
    moments = [moment for moment in while_stepping(timeline) if cut is None or moment < cut]
    values = [missed(timeline, m) + sum(timeline.at(k, m).total for k in unjudged) for m in moments]
    rise = _until_freed(moments, values, timeline, _NATIVE_NOISE, LEAST_NATIVE_BYTES)
    if rise and rise.course is Course.LEAK and _may_be_collected_again(rise, moments, timeline):
        rise = replace(rise, course=Course.BRIEF)
    if rise is None or rise.course is not Course.LEAK:
        rise = _collected(moments, timeline) or rise
    if rise is None:
        return None if cut else _at_the_very_end(timeline)
    before, after = (_counters(timeline, moment).allocated for moment in (rise.first, rise.last))
    on_devices = (
        Amount(devices=after)
        .less(Amount(devices=before))
        .less(_held_gain(timeline, rise.first, rise.last))
    )
    is_on_devices = on_devices.device_bytes > rise.whole_gain.total / 2
    return (
        replace(rise, gain=rise.gain._replace(devices=on_devices.devices))
        if is_on_devices
        else rise
    )


def _at_the_very_end(timeline: Timeline) -> Rise | None:
    """Return a jump that only the last survey shows, if a loop may have run unseen before it."""
    if len(timeline.surveyed) < 2:
        return None
    before, last = timeline.surveyed[-2:]
    gain = missed(timeline, last) - max(missed(timeline, m) for m in timeline.surveyed[:-1])
    is_counted = not all(map(is_traced, timeline.taken(0, last)))
    if is_counted or timeline.moments[last].files or not timeline.has_lapsed(before, last):
        return None
    points = [(before, Amount()), (last, Amount(object_bytes=gain))]
    return Rise(Course.BRIEF, points, rises=1) if gain > _DOUBTED_BYTES else None


def _may_be_collected_again(rise: Rise, moments: Sequence[int], timeline: Timeline) -> bool:
    """Return whether a rise is small, the job leaves garbage, and a collection has freed about as much."""
    gain, counters = rise.whole_gain.total, [_counters(timeline, moment) for moment in moments]
    spans = itertools.pairwise(counters)
    freed = max((a.used - b.used for a, b in spans if b.collections > a.collections), default=0)
    return _has_garbage(timeline) and gain < min(LARGE_BYTES, 1.5 * freed)


def _has_garbage(timeline: Timeline) -> bool:
    return any(moment.clues.garbage for moment in timeline.moments)


def _collected(moments: Sequence[int], timeline: Timeline) -> Rise | None:
    """Return a large, gradual rise that only a collection of garbage took back.

    If its samples lie too far apart to show that it was gradual, it is left in doubt.
    """
    start, values, doubted = 0, [missed(timeline, moment) for moment in moments], None
    has_garbage = _has_garbage(timeline)
    for end in range(1, len(values)):
        if values[end - 1] - values[end] < LARGE_BYTES:
            continue
        before, after = (_counters(timeline, moments[n]) for n in (end - 1, end))
        if before.used - after.used < LARGE_BYTES / 2:  # a variable has taken it over
            continue
        is_garbage = has_garbage or after.collections > before.collections
        start = min(range(start, end), key=values.__getitem__)
        points = [
            (moments[n], Amount(object_bytes=values[n] - values[start])) for n in range(start, end)
        ]
        rise, start = rise_of(points, timeline, noise=LEAST_NATIVE_BYTES), end
        if not (rise and rise.rises >= LEAK_RISES and rise.whole_gain.total > LARGE_BYTES):
            continue
        if is_garbage and rise.is_spread:
            return replace(rise, course=Course.COLLECTED)
        if has_garbage:
            doubted = replace(rise, course=Course.BRIEF)
    return doubted


def resident(timeline: Timeline) -> Rise | None:
    """Return the rise of the pages beyond what is allocated: mappings, or memory that malloc keeps."""
    moments = while_stepping(timeline)

    def allocated(moment: int) -> int:
        held, untouched = timeline.at(EVERYTHING, moment), timeline.moments[moment].untouched
        return (_counters(timeline, moment).used or held.total - held.device_bytes) - untouched

    def beyond(moment: int) -> int:
        return _counters(timeline, moment).resident - allocated(moment)

    def judged(figure: Callable[[int], int], least: int) -> Rise | None:
        return _until_freed(moments, [*map(figure, moments)], timeline, _PAGE_NOISE, least)

    if not (whole := judged(beyond, LEAST_PAGE_BYTES)):
        return None
    if mapped := judged(lambda m: beyond(m) - _counters(timeline, m).free, LEAST_PAGE_BYTES):
        return whole if mapped.course is Course.LEAK else mapped
    # What malloc keeps of a peak that has passed is a level, and no leak.
    of_a_peak = max(map(allocated, moments)) - allocated(whole.last)
    kept = whole.gain.total - of_a_peak
    if whole.course is Course.LEAK and kept < _SETTLED_BYTES:
        whole = replace(whole, course=Course.BRIEF)
    return whole if kept > _LEAST_KEPT_BYTES else None


def cause_of_pages(rise: Rise, timeline: Timeline) -> str:
    """Return the cause of a rise of pages, if most of it is an allocator's cache, and else ""."""
    before, after = (_counters(timeline, moment) for moment in (rise.first, rise.last))
    gains = {
        "device-cache": after.pinned - before.pinned,
        "fragmentation": after.free - before.free,
    }
    return next((cause for cause, gain in gains.items() if gain > rise.whole_gain.total / 2), "")


def reserved(timeline: Timeline) -> Rise | None:
    """Return the rise of what torch has reserved on its GPUs, and has not given out."""

    def spare(moment: int) -> Amount:
        counters = _counters(timeline, moment)
        return Amount(devices=counters.reserved).less(Amount(devices=counters.allocated))

    moments = while_stepping(timeline)
    values = [spare(moment).device_bytes for moment in moments]
    rise = _of_the_floor(moments, values, timeline, _PAGE_NOISE, _LEAST_KEPT_BYTES)
    if rise is None:
        return None
    devices = spare(rise.last).less(spare(rise.first)).by_device
    return replace(rise, gain=rise.gain._replace(devices=listed(devices)))


def from_outside(member: Member, inside: Timeline | None) -> tuple[Rise, Timeline] | None:
    """Return the rise of a process's pages that its surveys do not cover, with a timeline of its own.

    Surveys cover a process up to the last of them. In a fork they miss the pages that it copies.
    """
    samples = _without_teardown(member.samples) if member.has_ended else member.samples
    surveys = [inside.moments[moment] for moment in inside.surveyed] if inside else []
    if surveys and member.is_a_fork:
        # A copy shares the fork's pages while it lives, and so lowers a sample now and then.
        used = [(m.time, (m.counters or Counters()).used - m.untouched) for m in surveys]
        recent = (samples[max(n - 2, 0) : n + 1] for n in range(len(samples)))
        samples = [(run[-1][0], max(size - _used_at(t, used) for t, size in run)) for run in recent]
    elif surveys:
        samples = [sample for sample in samples if sample[0] > surveys[-1].time]
    timeline, sizes = in_windows(samples)
    rise = _of_the_floor(range(len(sizes)), sizes, timeline, _PAGE_NOISE, LEAST_PAGE_BYTES)
    return (rise, timeline) if rise else None


def _until_freed(
    moments: Sequence[int], values: Sequence[int], timeline: Timeline, noise: int, least: int
) -> Rise | None:
    """Return the rise of a whole series, or else its rise up to a clean-up that follows the last step.

    It is left in doubt if many steps came between its highest sample and the one that shows the fall.
    """
    if (rise := _of_the_floor(moments, values, timeline, noise, least)) or not values:
        return rise
    end = values.index(max(values)) + 1
    top, final = moments[end - 1], len(timeline.moments) - 1
    kind = timeline.moments[top].kind
    is_over = kind != TIME and timeline.steps(kind, top, final) <= timeline.steps(kind, 0, top) / 4
    before, after = (_counters(timeline, moment) for moment in (top, moments[-1]))
    # Memory that a variable has taken over, as a list's once it is built, has not been freed.
    freed = max(before.used - after.used, before.resident - after.resident)
    fall = moments[min(end, len(moments) - 1)]
    may_be_over = kind != TIME and not timeline.steps(kind, fall, final)
    if (is_over or may_be_over) and freed > least:
        rise = _of_the_floor(moments[:end], values[:end], timeline, noise, least)
    if rise is None or rise.course is not Course.LEAK:
        return None
    return rise if is_over else replace(rise, course=Course.BRIEF)


def _of_the_floor(
    moments: Sequence[int], values: Sequence[int], timeline: Timeline, noise: int, least: int
) -> Rise | None:
    """Return the rise of a noisy series' floor, if it counts."""
    floor, noise = _floor(values, noise)
    points = [(m, Amount(object_bytes=v - floor[0])) for m, v in zip(moments, floor, strict=True)]
    rise = rise_of(points, timeline, noise=noise)
    if rise is None or rise.course in (Course.LEVELLED, Course.LOADED):
        return None
    # The walk's sizes are a little off, and so leave a remainder that grows with them.
    held = _held_gain(timeline, rise.first, rise.last).total
    # Warm-up is over by the middle, and a leak is not.
    sizes = [(timeline.seconds(rise.first, m), amount.total) for m, amount in rise.points]
    middle = 0.6 * sizes[rise.settled][0] + 0.4 * sizes[-1][0]
    late = rise.held.total - interpolated(sizes, middle)
    is_slight = False
    if rise.step != TIME:
        settled = rise.points[rise.settled][0]
        counted, steps = (timeline.steps(rise.step, settled, end) for end in (rise.last, -1))
        # Where tracing left gaps, its own steps are an estimate, which is not enough to dismiss it.
        is_slight = rise.gain.total < min(LEAST_OBJECT_BYTES * rise.steps, LARGE_BYTES)
        if is_slight and rise.gain.total < LEAST_OBJECT_BYTES * counted:
            return None
        # Its gain is measured over only some of the steps that may have added to it.
        least = round(least * rise.steps / max(steps, rise.steps))
    if rise.gain.total < max(least, held / 2):
        return None
    times = (timeline.moments[moment].seconds for moment in moments)
    is_still_rising = _is_still_rising([*zip(times, values, strict=True)], noise, least)
    if rise.gain.total < 6 * noise and not is_still_rising:
        return None
    is_late = late > max(rise.gain.total / 8, least / 2, 4 * noise)
    is_steady = is_late and rise.is_spread
    if rise.course is Course.LEAK and is_steady:
        is_much = rise.gain.total > LEAST_PAGE_BYTES and late > LEAST_PAGE_BYTES / 2
        return rise if is_much and not is_slight else replace(rise, course=Course.BRIEF)
    has_gone_on = is_steady or late > _DOUBTED_BYTES
    has_gone_on |= rise.course is Course.ENDED and late > least
    course = Course.BRIEF if rise.course is Course.LEAK else rise.course
    is_in_doubt = is_still_rising or (rise.rises > 2 and has_gone_on)
    return replace(rise, course=course) if is_in_doubt else None


def _floor(values: Sequence[int], noise: int) -> tuple[list[int], int]:
    """Return the levels that a series never falls below again, and its noise, which is at least `noise`."""
    floor = [*itertools.accumulate(reversed(values), min)][::-1]
    falls = [a - b for a, b in itertools.pairwise(values) if a - b > noise]
    if len(falls) > 1:  # the last sample may then be high by chance, by up to twice the largest
        noise = max(noise, round(statistics.median(falls) / 2))
        floor[-1] = max(floor[-2], floor[-1] - 2 * max(falls))
    return floor, noise


def _is_still_rising(samples: Sequence[tuple[float, int]], noise: int, least: int) -> bool:
    """Return whether samples, each a time and a size, end with a new peak that continues a rise.

    Nothing then shows a level. One jump alone is a new level, and so is one with a trickle beside it.
    """
    if len(samples) < LEAK_RISES:
        return False
    start, low = min(samples[-5:-2], key=itemgetter(1))
    (middle, before), (end, last) = samples[-2:]
    first, second = before - low, last - max(size for _, size in samples[:-1])
    # These are the two rates, each multiplied by both durations, of which either may be zero.
    early, late = first * (end - middle), second * (middle - start)
    is_much = min(first, second) > 2 * noise and first + second > least / 2
    return is_much and late / 4 < early < late * 4


def while_stepping(timeline: Timeline) -> list[int]:
    """Return the moments of the surveys, except for those at the process's end.

    By then, a process has already dropped much of what it held. If it trains, those before its first
    step are left out too, since it was importing and loading then.
    """
    moments = _before_the_exit(timeline)
    training = [moment for moment in moments if timeline.moments[moment].steps.get(OPTIMIZER_STEPS)]
    has_trained = timeline.moments[-1].steps.get(OPTIMIZER_STEPS, 0) >= ENOUGH_STEPS
    return training if has_trained and len(training) > LEAK_RISES else moments


def _before_the_exit(timeline: Timeline) -> list[int]:
    """Return the surveys, without the final one and those just before it that follow the user's code.

    The libraries' exit handlers run then, and torch's free megabytes.
    """
    moments, surveyed = timeline.moments, timeline.surveyed
    if not surveyed or moments[surveyed[-1]].kind:
        return surveyed
    working = [n for n, m in enumerate(moments) if m.stack or m.kind not in (TIME, "")]
    last = working[-1] if any(moment.stack for moment in moments) else len(moments)
    earliest = moments[surveyed[-1]].seconds - _TEARDOWN_SECONDS
    return [n for n in surveyed if moments[n].seconds < earliest or (moments[n].kind and n <= last)]


def _counters(timeline: Timeline, moment: int) -> Counters:
    return timeline.moments[moment].counters or Counters()


def _held_gain(timeline: Timeline, first: int, last: int) -> Amount:
    return timeline.at(EVERYTHING, last).less(timeline.at(EVERYTHING, first))


def _without_teardown(samples: Sequence[tuple[float, int]]) -> list[tuple[float, int]]:
    ending = [sample for sample in samples if sample[0] >= samples[-1][0] - _TEARDOWN_SECONDS]
    highest = max((size for _, size in ending), default=0)
    last = max((time for time, size in ending if size >= highest - _PAGE_NOISE), default=0)
    return [sample for sample in samples if sample[0] <= last]


def in_windows(samples: Sequence[tuple[float, int]]) -> tuple[Timeline, list[int]]:
    """Divide the samples into stretches, and return the middle time and the median of each."""
    width, timeline = len(samples) // _WINDOWS + 1, Timeline()
    windows = [samples[start : start + width] for start in range(0, len(samples), width)]
    times = (window[len(window) // 2][0] for window in windows)
    timeline.moments = [Moment(time, time, {}, 0, 0) for time in times]
    return timeline, [statistics.median_low(size for _, size in window) for window in windows]


def _used_at(time: float, used: Sequence[tuple[float, int]]) -> int:
    """Estimate the bytes that a process had allocated at a time, from the figures of its surveys.

    After its last survey, it is taken to go on allocating as it did.
    """
    (start, low), (end, high) = used[max(len(used) - 2, 0)], used[-1]
    return round(interpolated(used, time) + (high - low) * max(time - end, 0) / (end - start or 1))
