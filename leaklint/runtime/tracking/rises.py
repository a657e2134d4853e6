"""Whether a holder's series is a leak, or warm-up, a cache, a buffer that is emptied, a small history."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from .steps import OPTIMIZER_STEPS, TIME, is_a_loop
from .timeline import Series, Timeline
from .weights import Weight

#: The rises that make a suspect, and those that make a leak.
SUSPECT_RISES, _LEAK_RISES = 3, 5
ENOUGH_STEPS = 8
#: For each step. A history of scalars is no one's problem, until it has become large.
_LEAST_DATA_BYTES, _LEAST_OBJECT_BYTES, _LARGE_BYTES = 256, 2048, 256 * 2**20


class Course(Enum):
    #: It has risen, too few times to tell.
    SUSPECT = "suspect"
    LEAK = "leak"
    #: It grew for as long as its loop ran, and the program went on to other things.
    LOADED = "loaded"
    #: It keeps rising, ever more slowly.
    SLOWING = "slowing"


@dataclass(frozen=True)
class Rise:
    course: Course
    #: The kind of step that it goes with.
    step: str
    #: The moments between which it was measured.
    first: int
    last: int
    gain: Weight
    steps: int
    seconds: float


def rise_of(series: Series, timeline: Timeline, is_of_hooks: bool = False) -> Rise | None:
    peaks = _peaks(series)
    if len(peaks) <= SUSPECT_RISES or _is_emptied(series, peaks):
        return None
    first, last = peaks[1 + (len(peaks) > _LEAK_RISES + 1)], peaks[-1]  # past the warm-up
    gain = series.at(last).less(series.at(first))
    step = _step_of(gain, timeline, peaks[0], first, last)
    steps = max(timeline.steps(step, first, last), 1)
    if _has_levelled(series, timeline, peaks, step):
        return None
    if not (is_of_hooks and gain.entries > 0) and not _is_noticeable(gain, series.at(first), steps):
        return None
    if len(peaks) <= _LEAK_RISES:
        course = Course.SUSPECT
    elif _has_slowed(series, timeline, peaks, step):
        course = Course.SLOWING
    else:
        is_never_data = gain.nodes > 0 or gain.figures > 0 or is_of_hooks
        has_trained = timeline.steps(OPTIMIZER_STEPS, first, last) > 1
        is_loaded = not (is_never_data or has_trained) and is_followed(
            timeline, step, peaks[0], last
        )
        course = Course.LOADED if is_loaded else Course.LEAK
    return Rise(course, step, first, last, gain, steps, timeline.seconds(first, last))


def _peaks(series: Series) -> list[int]:
    """Its first moment, and those at which it was larger than ever."""
    found, most = [], -1
    for moment, weight in zip(series.changes, series.weights):  # noqa: B905
        if weight.bytes > most:
            found.append(moment)
            most = weight.bytes
    return found


def _is_emptied(series: Series, peaks: list[int]) -> bool:
    """Whether it loses half of what it has gained, and does not come back ever higher."""
    floor = most = series.weights[0].bytes
    for position, weight in enumerate(series.weights):
        is_a_fall = most - weight.bytes > (most - floor) / 2 > 0
        if is_a_fall and position > SUSPECT_RISES:
            later = [w.bytes for w in series.weights[position:]]
            if len(later) == 1:
                return False  # its work is done, which `_has_levelled` weighs
            higher = [peak for peak in peaks if peak > series.changes[position]]
            if len(higher) > SUSPECT_RISES and later[-1] == max(later) > 2 * most:
                return False  # in the middle of a step, another holder may come before it
            return len(higher) < SUSPECT_RISES or min(later[len(later) // 2 :]) <= most
        floor = min(floor, weight.bytes)
        most = max(most, weight.bytes)
    return False


def _step_of(gain: Weight, timeline: Timeline, start: int, first: int, last: int) -> str:
    """That which adds one entry, or else the one that the user would call a step."""
    taken = {kind: timeline.steps(kind, first, last) for kind in timeline.moments[last].steps}
    taken = {kind: count for kind, count in taken.items() if count and kind != TIME}
    enough = [k for k in taken if timeline.steps(k, start, last) >= ENOUGH_STEPS - 2]
    if not enough:
        return max(taken, key=taken.__getitem__, default=TIME)
    wanted = gain.entries if gain.entries > 0 else taken.get(OPTIMIZER_STEPS, 0)
    near = [kind for kind in enough if abs(taken[kind] - wanted) <= max(0.1 * wanted, 1)]
    near = near or [k for k in enough if abs(taken[k] - taken.get(OPTIMIZER_STEPS, 0)) <= 1]
    return (
        max(near, key=is_a_loop)
        if near
        else min(enough, key=lambda k: (taken[k], not is_a_loop(k)))
    )


def _has_levelled(series: Series, timeline: Timeline, peaks: list[int], step: str) -> bool:
    """Whether the steps have gone on for longer than it has ever waited between two rises."""
    waits = (timeline.steps(step, a, b - 1) for a, b in zip(peaks, peaks[1:]))  # noqa: B905, RUF007
    idle = timeline.steps(step, peaks[-1], series.last_seen)
    return idle > max(2 * max(waits), 2, timeline.steps(step, peaks[0], peaks[-1]) / 10)


def _has_slowed(series: Series, timeline: Timeline, peaks: list[int], step: str) -> bool:
    first, last = peaks[1], peaks[-1]
    half = timeline.steps(step, first, last) / 2
    middle = max(peak for peak in peaks[1:] if timeline.steps(step, first, peak) <= half)
    if middle in (first, last) or not timeline.steps(step, first, middle):
        return False

    def rate(a: int, b: int) -> float:
        return (series.at(b).bytes - series.at(a).bytes) / max(timeline.steps(step, a, b), 1)

    return rate(middle, last) < rate(first, middle) / 4


def _is_noticeable(gain: Weight, before: Weight, steps: int) -> bool:
    if gain.entries <= 0 and gain.nodes <= 0 and gain.bytes < min(before.bytes / 10, _LARGE_BYTES):
        return False  # the inputs are getting larger
    if gain.nodes >= steps / 20 > 0 or gain.figures + gain.modules > 0 or gain.bytes > _LARGE_BYTES:
        return True
    data = gain.tensor_bytes + gain.array_bytes
    return data >= _LEAST_DATA_BYTES * steps or gain.bytes >= _LEAST_OBJECT_BYTES * steps


def is_followed(timeline: Timeline, step: str, first: int, last: int) -> bool:
    """Whether the program's main work may have come after the steps between these moments."""
    end = len(timeline.moments) - 1
    if timeline.steps(step, last, end) > 2:
        return False
    later = (
        count
        for kind in timeline.moments[end].steps
        if kind != TIME
        and (count := timeline.steps(kind, last, end)) > timeline.steps(kind, first, last) / 2
    )
    is_longer = timeline.seconds(last, end) > timeline.seconds(first, last)
    return any(count >= ENOUGH_STEPS or (count > 2 and is_longer) for count in later)
