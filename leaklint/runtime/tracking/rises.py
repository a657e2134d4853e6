"""Judges a series of sizes: a leak, warm-up, a cache, a buffer that is emptied, or loaded data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from operator import attrgetter

from ..meter import Amount
from ..trend import WARM_UP, Trend, interpolated, last_fall, peaks, trend
from .steps import ENOUGH_STEPS, OPTIMIZER_STEPS, TIME, is_a_loop, is_a_request, is_traced
from .timeline import Point, Timeline

#: For each step or entry. A history of scalars is no one's problem, until it has become large.
LEAST_DATA_BYTES, LEAST_OBJECT_BYTES, LARGE_BYTES = 256, 1024, 2**24
#: Entries that are larger than a number count from this much in all.
_MANY_BYTES, _NUMBER_BYTES = 2**21, 64
#: From this much on, one steady rate over a few samples is no chance.
_EVEN_BYTES = 2**22
#: A record of settings and results, made of plain objects, takes less than this.
_RECORD_BYTES = 2**13
#: What is over sooner is the printing of results, and no further work.
_LEAST_WORK_SECONDS, _UNCOUNTED_SECONDS = 0.05, 0.5
#: It takes so many rises to make a leak.
LEAK_RISES = 5


class Course(Enum):
    LEAK = "leak"
    #: It reached a level, or is emptied again and again.
    LEVELLED = "levelled"
    #: It grew while its loop ran, and the process then went on to its main work.
    LOADED = "loaded"
    #: The same, where what followed is not known to be the main work.
    ENDED = "ended"
    #: It has risen, too few times or too irregularly to tell.
    BRIEF = "brief"
    #: It keeps rising, ever more slowly.
    SLOWING = "slowing"
    #: It rose for many steps, until a collection of garbage freed it.
    COLLECTED = "collected"


@dataclass(frozen=True)
class Rise:
    course: Course
    #: The samples from before it rose to its highest, and how many of them set a new peak.
    points: Sequence[Point]
    rises: int
    #: The kind of step that it goes with.
    step: str = TIME
    #: What it gained over so many steps and seconds, once it was past its warm-up.
    gain: Amount = Amount()  # noqa: RUF009
    steps: float = 1
    seconds: float = 0
    #: Whether it is more than a history of scalars.
    is_noticeable: bool = False
    #: How many of the points were warm-up.
    settled: int = 0
    #: Whether it went with an optimizer's steps, or gained graphs.
    has_trained: bool = False
    #: Whether its last samples show one rate, however far apart they lie.
    is_even: bool = False

    @property
    def first(self) -> int:
        return self.points[0][0]

    @property
    def last(self) -> int:
        return self.points[-1][0]

    @property
    def held(self) -> Amount:
        return self.points[-1][1]

    @property
    def whole_gain(self) -> Amount:
        return self.held.less(self.points[0][1])

    @property
    def is_spread(self) -> bool:
        """Whether the rise is spread over the steps, as a leak's is.

        An allocator's rise, or a change of phase, is a few jumps. Samples lie ever further apart, so a
        leak's last jumps are its largest, and lead up to each other.
        """
        sizes = [amount.total for _, amount in self.points[max(self.settled, 1) :]]
        jumps = [b - a for a, b in zip(sizes, sizes[1:]) if b > a]  # noqa: B905, RUF007
        last = jumps[-LEAK_RISES:]
        is_gradual = all(b / 8 < a < b * 8 for a, b in zip(last, last[1:]))  # noqa: B905, RUF007
        is_gradual &= len(last) == LEAK_RISES and sum(last) > sum(jumps) / 2
        return self.is_even or is_gradual or sum(sorted(jumps)[:-2]) > sum(jumps) / 5


def rise_of(
    points: Sequence[Point],
    timeline: Timeline,
    *,
    measure: Callable[[Amount], float] = attrgetter("total"),
    noise: float = 0,
    ran_out: bool = False,
    is_never_data: bool = False,
) -> Rise | None:
    """Judge a series of sizes, and return None if it never rose."""
    values = [measure(amount) for _, amount in points]
    # What it held at first, and then let go of, must not hide a smaller rise that follows.
    lowest = min(range(len(values) // 3 + 1), key=values.__getitem__) if values else 0
    rises = [lowest + index for index in peaks(values[lowest:], noise)] if values else []
    if not rises:
        return None
    start, top = rises[0] - 1, rises[-1]
    first, last = points[start][0], points[top][0]
    # Its first rise may only be its creation, and the next its warm-up, as is all before training.
    settled = [start, *rises][(len(rises) > 1) + (len(rises) > LEAK_RISES + 1)]
    training = [n for n in rises if timeline.steps(OPTIMIZER_STEPS, 0, points[n][0]) >= WARM_UP]
    settled = max(settled, training[0]) if len(training) > LEAK_RISES else settled
    rise = _measured(
        Rise(Course.LEAK, points[start : top + 1], len(rises)), settled - start, timeline
    )
    # The training may have begun after the growth had ended, but before the sample that shows it.
    growing = points[rises[-2]][0] if len(rises) >= (LEAK_RISES if ran_out else 2) else last
    trained_until = growing if len(rises) > 2 else last  # two rises leave no earlier span to go by
    has_trained = timeline.steps(OPTIMIZER_STEPS, points[settled][0], trained_until) > 1
    pace = OPTIMIZER_STEPS if has_trained else _step_of(rise.whole_gain, timeline, first, last)
    end = _end_of_the_steps(points, values, top, timeline, pace)
    moments = [moment for moment, _ in points[start:end]]
    counted = [timeline.steps(pace, first, moment) for moment in moments]
    is_exact = timeline.is_exact(pace, first, moments[-1])
    turns = counted if is_exact else [timeline.seconds(first, moment) for moment in moments]
    judged = partial(trend, values[start:end], noise=noise, warm_up=0, least=2, ran_out=ran_out)
    shape = judged(turns)
    # Time misleads where steps ran slowly while they were traced, and their count where it has gaps.
    if pace != TIME and not is_exact and judged(counted) is Trend.LEVELLED:
        # Gaps that follow the rise only make its level longer than it was counted.
        is_sure = shape is Trend.LEVELLED or timeline.is_exact(pace, first, last)
        shape = Trend.LEVELLED if is_sure else Trend.UNCLEAR
    if shape is Trend.RISING and not noise and _may_have_stopped(values[start:end], counted):
        # A table's size comes in lumps as it is resized, and so its entries have to agree.
        entries = [amount.objects for _, amount in points[start:end]]
        if entries[-1] <= entries[0] or _may_have_stopped(entries, counted):
            shape = Trend.UNCLEAR
    emptied = _emptyings(values[start:end])
    if len(emptied) > 1 and shape is not Trend.LEVELLED:
        # A buffer's fillings may well get larger, as an agent's episodes do.
        earlier, since = max(values[start : start + emptied[-1]]), values[start + emptied[-1] : end]
        is_new = len(peaks(since)) >= LEAK_RISES and max(since) > 4 * earlier
        shape = Trend.UNCLEAR if is_new else Trend.LEVELLED
    if shape in (Trend.FLAT, Trend.LEVELLED):
        return replace(rise, course=Course.LEVELLED)
    if shape is Trend.UNCLEAR or (len(rises) < LEAK_RISES and not ran_out):
        rise = replace(rise, course=Course.BRIEF)
    elif _has_slowed(values[settled:end], turns[settled - start :]):
        rise = replace(rise, course=Course.SLOWING)
    if fall := last_fall(values[start : top + 1], noise):  # only what followed is growth
        rise = _measured(rise, min(fall + 1, len(rise.points) - 2), timeline)
    is_even = _is_even([*zip(turns, values[start : top + 1])])  # noqa: B905
    rise = replace(rise, has_trained=has_trained or rise.gain.nodes > 0, is_even=is_even)
    is_data = not (is_never_data or rise.has_trained)
    has_stopped = timeline.is_exact(pace, growing, last) and not timeline.steps(pace, growing, -1)
    ended = growing if has_stopped else points[end - 1][0]
    after = _what_followed(timeline, first, growing, ended) if is_data else None
    # It was let go of, and the process went on. That is no leak, unless it was the main work.
    is_let_go = values[max(len(values) - 2, top)] < values[top] / 2
    if (
        after is Course.ENDED
        and is_let_go
        and 2 * timeline.seconds(first, last) < timeline.seconds(0, -1)
    ):
        after = Course.LOADED
    # A trial pass builds a graph before the training, which then drops it.
    is_early = timeline.steps(OPTIMIZER_STEPS, 0, last) < WARM_UP and not is_never_data
    has_fallen = min(values[top:-1], default=values[top]) < (values[start] + values[top]) / 2
    if is_early and has_fallen and timeline.steps(OPTIMIZER_STEPS, last, -1) >= ENOUGH_STEPS:
        after = after or Course.ENDED
    return replace(rise, course=after or rise.course)


def _is_even(samples: Sequence[tuple[float, float]]) -> bool:
    """Return whether the last of these pairs of a step and a size rise by much, and at about one rate.

    The very last may also have what followed the steps.
    """
    pairs = zip(samples, samples[1:])  # noqa: B905, RUF007
    spans = [(high - low, end - start) for (start, low), (end, high) in pairs if end > start]
    for run in (spans[-LEAK_RISES:], spans[-LEAK_RISES - 1 : -1]):
        rates = [gain / steps for gain, steps in run]
        is_much = len(run) == LEAK_RISES and sum(gain for gain, _ in run) > _EVEN_BYTES
        if is_much and max(rates) < 2 * min(rates):
            return True
    return False


def _may_have_stopped(values: Sequence[float], steps: Sequence[int]) -> bool:
    """Return whether a steady rise ends far short of its rate, as if it had met a bound.

    That is no level yet. A rise that comes in stairs may be one stair short at any sample.
    """
    top = values.index(max(values))
    jumps = [values[n] - values[n - 1] for n in range(1, top + 1)]
    rates = [jump / max(steps[n + 1] - steps[n], 1) for n, jump in enumerate(jumps)][-3:-1]
    if len(rates) < 2 or max(rates) >= 1.2 * min(rates):
        return False
    rising = sorted(jump for jump in jumps if jump > 0)
    stair = rising[len(rising) // 2]
    spans = ((steps[-1] - steps[n], values[top] - values[n]) for n in (top - 1, top))
    return any(
        span > ENOUGH_STEPS and gain < min(0.6 * rates[1] * span, rates[1] * span - 2 * stair)
        for span, gain in spans
    )


def _emptyings(values: Sequence[float]) -> list[int]:
    """Return the positions at which a series has lost most of what it had just before."""
    return [
        n
        for n in range(1, len(values))
        if values[n] - values[0] < (values[n - 1] - values[0]) / 4 > 0
    ]


def _measured(rise: Rise, settled: int, timeline: Timeline) -> Rise:
    """Return the rise with its rate from the point at `settled` on: per step if counted, else per second."""
    rise, points = replace(rise, settled=settled), _in_step(rise.points[settled:], timeline)
    first, last = points[0][0], points[-1][0]
    gain, seconds = _gain(points), timeline.seconds(first, last)
    step, trained = (
        _step_of(gain, timeline, first, last),
        timeline.steps(OPTIMIZER_STEPS, first, last),
    )
    if not timeline.is_exact(step, first, last):
        bursts = itertools.groupby(points, lambda point: timeline.moments[point[0]].lapses)
        burst = max((list(run) for _, run in bursts), key=len)
        # An inner loop soon ends a burst, and so the outer one takes few steps in it.
        step = _step_of(_gain(burst), timeline, burst[0][0], burst[-1][0], least=2)
        if len(burst) < 3 or not _gain(burst).total or step == TIME:
            is_noticeable = _is_noticeable(
                gain, points[0][1], max(gain.objects, seconds, trained, 1)
            )
            return replace(
                rise,
                step=TIME,
                gain=gain,
                steps=seconds,
                seconds=seconds,
                is_noticeable=is_noticeable,
            )
        steps = _steps_over(burst, step, timeline) * gain.total / _gain(burst).total
    else:
        steps = _steps_over(points, step, timeline)
    is_noticeable = _is_noticeable(gain, points[0][1], max(steps, trained))
    return replace(
        rise, step=step, gain=gain, steps=steps, seconds=seconds, is_noticeable=is_noticeable
    )


def _steps_over(points: Sequence[Point], kind: str, timeline: Timeline) -> float:
    """Return the steps from the first of these points to the last.

    Samples from different places in a step are up to one step off, and the entries tell which way.
    """
    steps, entries = timeline.steps(kind, points[0][0], points[-1][0]), _gain(points).objects
    return entries if abs(entries - steps) == 1 and max(steps, entries) > 3 else max(steps, 1)


def _in_step(points: Sequence[Point], timeline: Timeline) -> Sequence[Point]:
    """Return the points of the commonest kind of step if they cover most of the rise, and else all.

    Points of one kind lie whole steps apart.
    """
    kinds = [timeline.moments[moment].kind for moment, _ in points]
    commonest = max(kinds, key=kinds.count)
    own = [point for point, kind in zip(points, kinds) if kind == commonest]  # noqa: B905
    return own if len(own) > 2 and _gain(own).total > _gain(points).total / 2 else points


def _gain(points: Sequence[Point]) -> Amount:
    return points[-1][1].less(points[0][1])


def _step_of(
    gain: Amount, timeline: Timeline, first: int, last: int, least: int = ENOUGH_STEPS - 3
) -> str:
    """Choose the kind of step to report a rate for: one that adds one entry, or else the training step."""
    taken = timeline.taken(first, last)
    enough = [kind for kind in taken if taken[kind] >= least]
    if not enough:  # a single step among many samples sets no pace
        few = (kind for kind in taken if taken[kind] > 1 or last - first <= 2)
        return max(few, key=taken.__getitem__, default=TIME)
    counted = [kind for kind in enough if timeline.is_exact(kind, first, last)]
    if not counted:  # the loop that was seen at the most moments is the one that lasted
        spans = [timeline.taken(moment, moment + 1) for moment in range(first, last)]
        return max(enough, key=lambda kind: (sum(kind in span for span in spans), -taken[kind]))
    for wanted in (gain.objects, taken.get(OPTIMIZER_STEPS, 0)):
        if near := [k for k in counted if abs(taken[k] - wanted) <= max(0.1 * wanted, 1)]:
            return max(near, key=lambda kind: (is_a_loop(kind), not is_traced(kind)))
    return min(counted, key=lambda kind: (taken[kind], not is_a_loop(kind)))


def _end_of_the_steps(
    points: Sequence[Point], values: Sequence[float], top: int, timeline: Timeline, kind: str
) -> int:
    """Return how many samples were taken while these steps went on. Later ones show no level."""
    final, end = len(timeline.moments) - 1, top + 1
    while end < len(points) and (kind == TIME or timeline.steps(kind, points[end - 1][0], final)):
        is_over = not timeline.steps(kind, points[end][0], final)
        if is_over and values[end] < values[end - 1]:  # its function has returned
            break
        end += 1
    return end


def _has_slowed(values: Sequence[float], turns: Sequence[float]) -> bool:
    """Return whether a series' rate has fallen to a fraction, and is still falling."""
    if len(values) < LEAK_RISES:
        return False
    samples, span = [*zip(turns, values)], turns[-1] - turns[0]  # noqa: B905
    at = [interpolated(samples, turns[0] + span * n / 3) for n in range(4)]
    first, second, third = (at[n + 1] - at[n] for n in range(3))
    return third < first / 4 and third < 0.7 * second


def _is_noticeable(gain: Amount, before: Amount, steps: float) -> bool:
    """Return whether a gain over so many steps is more than a history of scalars.

    An entry counts however seldom one comes, unless it is a small record, as of an epoch or a trial.
    """
    if gain.total > LARGE_BYTES and gain.total > before.total / 100:
        return True
    if gain.total > _MANY_BYTES and gain.objects and gain.total > _NUMBER_BYTES * gain.objects:
        return True
    if not (gain.objects or gain.nodes) and gain.total < before.total / 10:
        return False  # the inputs are getting larger
    if gain.nodes > 0:  # a graph that grows is no history, whichever loop it goes with
        return True
    entries = min(gain.objects or steps, steps)
    least = min(LEAST_OBJECT_BYTES * steps, _RECORD_BYTES * entries)
    return gain.bytes >= LEAST_DATA_BYTES * entries or gain.total >= least


def _what_followed(timeline: Timeline, first: int, growing: int, last: int) -> Course | None:
    """Return LOADED or ENDED if other work followed a rise without optimizer steps, and else None.

    The rise was still going on at the moment `growing`.
    """
    moments, end = timeline.moments, len(timeline.moments) - 1
    later = timeline.taken(last, end)
    # The last few steps of the rise's own loop are no other work.
    most = max((n for kind, n in later.items() if n > timeline.steps(kind, first, last)), default=0)
    is_serving = any(is_a_request(kind) and later[kind] >= ENOUGH_STEPS for kind in later)
    was_serving = any(map(is_a_request, timeline.taken(first, last)))
    if later.get(OPTIMIZER_STEPS, 0) > 2 or (is_serving and not was_serving):
        return Course.LOADED
    second = min(first + 2, growing)
    if moments[growing].nodes_made - moments[second].nodes_made >= ENOUGH_STEPS or was_serving:
        return None  # it trained without an optimizer
    if moments[end].nodes_made - moments[growing].nodes_made >= ENOUGH_STEPS:
        if most >= ENOUGH_STEPS:
            return Course.LOADED
        # Training began between the last two samples, so its share of the last rise is not known.
        begun = (
            n for k, n in timeline.taken(growing, end).items() if k not in moments[growing].steps
        )
        # Its loop may also have run while tracing was off.
        if max(begun, default=0) >= ENOUGH_STEPS or timeline.has_lapsed(first, end):
            return Course.ENDED
    during, since = timeline.seconds(first, last), timeline.seconds(last, end)
    is_long = since > max(during / 4, _LEAST_WORK_SECONDS) or since > max(
        during, _LEAST_WORK_SECONDS / 10
    )
    # A library's own loop, such as one that generates text, has no steps to count.
    is_far_longer = since > max(4 * during, _UNCOUNTED_SECONDS)
    return Course.ENDED if is_far_longer or (is_long and most >= ENOUGH_STEPS) else None
