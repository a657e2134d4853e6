"""From a tracker's series to what the user is told: each growing holder once, and what is in doubt."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from ..messages import Growth, Holding, Survey
from ..meter import free_device_bytes, listed
from ..units import NODE_BYTES
from . import gauges, orphans
from .rises import ENOUGH_STEPS, SUSPECT_RISES, Course, Rise, is_followed, rise_of
from .snapshot import Record
from .steps import OPTIMIZER_STEPS, TIME
from .timeline import Series, Timeline
from .tracker import Description, Tracker, is_of_hooks
from .weights import Weight

#: A holder is named for itself if this share of its growth is not in one of its parts.
OWN_SHARE = 0.3
#: Resident sizes creep by less than this as allocators settle.
_LEAST_NATIVE_BYTES = 16 * 2**20
#: Small things that stay keep an allocator from reusing several times their size.
_OVERHEAD = 5
_LEAST_DOUBTED_BYTES = 2**20
_MAX_HOLDERS, _MAX_POINTS = 12, 60


class Surveyor:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._timeline = tracker, tracker.timeline
        self.rising: dict[Hashable, Rise] = {}
        self._parents: dict[Hashable, list[Hashable]] = {}
        self._hooks: set[Hashable] = set()

    def choose(self, records: Mapping[Hashable, Record]) -> list[Hashable]:
        """To be called with each snapshot's holders."""
        rises = {}
        for key, series in self._timeline.series.items():
            if isinstance(key, str) or len(series.changes) <= SUSPECT_RISES:
                continue
            if record := records.get(key):
                self._parents[key] = [slot for r in record.path()[-2::-1] if (slot := r.slot)]
                self._hooks.update([key] * is_of_hooks(record))
            rise = rise_of(series, self._timeline, key in self._hooks)
            if rise and not self._is_moved(rise):
                rises[key] = rise
        own = sorted(self._own(rises).items(), key=lambda item: -item[1].gain.bytes)
        unheld = self._of_orphans()
        self.rising = dict(own[:_MAX_HOLDERS])
        if unheld:
            self.rising[orphans.ORPHANS] = unheld
        return list(self.rising)

    def _is_moved(self, rise: Rise) -> bool:
        """Whether another holder has lost, step for step, what this one has gained."""
        moments = rise.first, (rise.first + rise.last) // 2, rise.last
        for key, other in self._timeline.series.items():
            if not isinstance(key, str) and len(other.changes) > SUSPECT_RISES:
                first, middle, last = (other.at(moment) for moment in moments)
                is_drained = first.entries > middle.entries > last.entries
                if is_drained and 0.7 < (first.bytes - last.bytes) / rise.gain.bytes < 1.5:
                    return True
        return False

    def _own(self, rises: dict[Hashable, Rise]) -> dict[Hashable, Rise]:
        left = {key: rise.gain.bytes for key, rise in rises.items()}
        for key in rises:
            if outer := next((p for p in self._parents.get(key, ()) if p in rises), None):
                series, span = self._timeline.series[key], rises[outer]
                left[outer] -= series.at(span.last).bytes - series.at(span.first).bytes
        return {key: r for key, r in rises.items() if left[key] >= OWN_SHARE * r.gain.bytes}

    def _of_orphans(self) -> Rise | None:
        series = self._timeline.series.get(orphans.ORPHANS)
        # The user's cycles that have once piled up go on counting, though the collector comes by.
        is_of_cycles = self._has_users_cycles()
        rise = self._within_a_loop(_without_falls(series) if series and is_of_cycles else series)
        # A collection between two snapshots hides what was added there, which is not to slow or stop.
        may_be_hidden = is_of_cycles and (rise is None or rise.course is Course.SLOWING)
        earlier = self.rising.get(orphans.ORPHANS)
        if may_be_hidden and earlier and self._is_recent(earlier):
            return earlier
        # A list is no variable's until it is built.
        if rise is None or rise.course is Course.LOADED:
            return None
        guessed = self._timeline.series[orphans.GUESSED]
        error = guessed.at(rise.last).bytes - guessed.at(rise.first).bytes
        return rise if rise.gain.bytes > abs(error) else None

    def _has_users_cycles(self) -> bool:
        known = self._tracker.descriptions.get(orphans.ORPHANS)
        return bool(known and self._tracker.storing_line(known))

    def _is_recent(self, rise: Rise) -> bool:
        timeline, end = self._timeline, len(self._timeline.moments) - 1
        kinds = timeline.moments[end].steps.keys() - {TIME}
        return all(timeline.steps(kind, rise.last, end) <= ENOUGH_STEPS for kind in kinds)

    def _within_a_loop(self, series: Series | None) -> Rise | None:
        """What belongs to no holder is judged without what went before each kind of step."""
        timeline = self._timeline
        counts = timeline.moments[-1].steps
        for kind in sorted(counts, key=counts.__getitem__) if series else ():
            start = next(i for i, moment in enumerate(timeline.moments) if moment.steps.get(kind))
            if series and counts[kind] > SUSPECT_RISES and start < series.last_seen:
                rise = rise_of(_since(series, start), timeline)
                if rise and timeline.steps(kind, rise.first, rise.last):
                    return rise
        return None

    def survey(self) -> Survey:
        tracker = self._tracker
        leaks = {k: r for k, r in self.rising.items() if r.course is Course.LEAK}
        growth = [
            self._growth(key, rise, tracker.descriptions.get(key)) for key, rise in leaks.items()
        ]
        growth += self._unheld(gauges.RESIDENT) + self._unheld(gauges.RESERVED)
        return Survey(
            growth,
            [Holding(*holding) for holding in tracker.largest],
            self._longest_steps(),
            self._doubt(),
            free_device_bytes() if any(found.devices for found in growth) else [],
        )

    def _growth(self, key: Hashable, rise: Rise, known: Description | None) -> Growth:
        gain, series = rise.gain, self._timeline.series[key]
        kind = (
            str(key)
            if known is None and isinstance(key, str)
            else _kind_of(gain, key in self._hooks)
        )
        size = gain.tensor_bytes + gain.nodes * NODE_BYTES if kind == "tensors" else gain.bytes
        devices = gauges.reserved_bytes() if kind == gauges.RESERVED else {}
        if known and gain.device_bytes > gain.tensor_bytes / 2:
            devices = dict(known.devices)
        points = [
            (round(self._timeline.moments[moment].seconds, 4), weight.bytes)
            for moment, weight in zip(series.changes, series.weights)  # noqa: B905
            if moment <= rise.last
        ]
        return Growth(
            kind,
            known.name if known else None,
            rise.step,
            round(size / rise.steps),
            round(gain.nodes / rise.steps, 1),
            round(size / max(rise.seconds, 1e-6)),
            series.at(rise.last).bytes,
            rise.steps,
            [(name, part / sum(devices.values())) for name, part in listed(devices)],
            self._tracker.storing_line(known) or known.made_at if known else None,
            known.made_at if known else None,
            known.links if known else [],
            points[:: -(-len(points) // _MAX_POINTS)][:-1] + points[-1:],
        )

    def _unheld(self, gauge: str) -> list[Growth]:
        """What the process gains, well beyond what its holders do."""
        rise = self._within_a_loop(self._timeline.series.get(gauge))
        if (
            rise is None
            or rise.course is not Course.LEAK
            or rise.steps < _least_steps(rise.step) / 2
        ):
            return []
        held = sum(_share_of(other, rise, self._timeline, gauge) for other in self.rising.values())
        left = round(rise.gain.bytes - held)
        if left < max(_LEAST_NATIVE_BYTES, _OVERHEAD * held) or not _is_steady(
            self._timeline, gauge, rise
        ):
            return []
        self._tracker.tables.deepen()
        own = Rise(
            rise.course, rise.step, rise.first, rise.last, Weight(left), rise.steps, rise.seconds
        )
        return [self._growth(gauge, own, None)]

    def _longest_steps(self) -> tuple[str, int] | None:
        """The kind of step by which the run can be judged, if any, and how many were watched."""
        moments = self._timeline.moments
        counts = moments[-1].steps if moments else {}
        watched = (
            k for k in counts if len({m.steps.get(k, 0) for m in moments}) > ENOUGH_STEPS - 2
        )
        enough = [(kind, counts[kind]) for kind in watched if counts[kind] >= _least_steps(kind)]
        return max(enough, key=lambda item: (item[0] != TIME, item[1]), default=None)

    def _doubt(self) -> tuple[str, str, str] | None:
        """The course of a holder that may be a leak, its name, and its kind of step."""
        timeline, end = self._timeline, len(self._timeline.moments) - 1
        for key, rise in self.rising.items():
            is_over = is_followed(timeline, rise.step, rise.first, rise.last)
            has_trained_since = timeline.steps(OPTIMIZER_STEPS, rise.last, end) >= ENOUGH_STEPS
            is_harmless = is_over and (has_trained_since or rise.course is not Course.LOADED)
            # A few small rises in a long run are a library's odds and ends.
            is_stray = (
                rise.last - rise.first >= ENOUGH_STEPS and rise.gain.bytes < _LEAST_DOUBTED_BYTES
            )
            is_stray &= rise.course is not Course.LOADED
            if key == orphans.ORPHANS and rise.course is Course.SLOWING:
                is_stray &= not self._has_users_cycles()
            if rise.course is not Course.LEAK and not is_harmless and not is_stray:
                known = self._tracker.descriptions.get(key)
                return rise.course.value, known.name if known else "memory", rise.step
        return ("overflowed", "", TIME) if self._tracker.has_overflowed else None


def _least_steps(kind: str) -> int:
    """Time knows nothing of where a step ends, and so needs longer to average that out."""
    return ENOUGH_STEPS * (5 if kind == TIME else 1)


def _without_falls(series: Series) -> Series:
    total = Series(series.changes[0], series.weights[0])
    for moment, before, after in zip(series.changes[1:], series.weights, series.weights[1:]):  # noqa: B905
        if after.bytes > before.bytes:
            total.add(moment, total.weights[-1].less(before.less(after)))
    total.last_seen = series.last_seen
    return total


def _since(series: Series, start: int) -> Series:
    """Counted from what it weighed then."""
    base = series.at(start)
    rest = Series(start, Weight())
    for moment, weight in zip(series.changes, series.weights):  # noqa: B905
        if moment > start:
            rest.add(moment, weight.less(base))
    rest.last_seen = series.last_seen
    return rest


def _share_of(holder: Rise, whole: Rise, timeline: Timeline, gauge: str) -> float:
    """What a holder gains at its rate, over the same steps. It may have become too large to weigh."""
    on_device = holder.gain.device_bytes
    gain = on_device if gauge == gauges.RESERVED else holder.gain.bytes - on_device
    return gain / holder.steps * timeline.steps(holder.step, whole.first, whole.last)


def _is_steady(timeline: Timeline, gauge: str, rise: Rise) -> bool:
    """An allocator's rise is a few jumps, and a leak's is spread over the steps."""
    series, last = timeline.series[gauge], rise.last
    jumps = (series.at(m + 1).bytes - series.at(m).bytes for m in range(rise.first, last))
    rates = sorted(
        (jump / steps, steps)
        for moment, jump in enumerate(jumps, rise.first)
        if (steps := timeline.steps(rise.step, moment, moment + 1))
    )
    passed = 0
    for rate, steps in rates:
        passed += steps
        if passed >= rise.steps / 2:
            return rate > rise.gain.bytes / rise.steps / 3
    return False


def _kind_of(gain: Weight, is_of_hooks: bool) -> str:
    if is_of_hooks or gain.figures > 0:
        return "hooks" if is_of_hooks else "figures"
    of_tensors = gain.tensor_bytes + gain.nodes * NODE_BYTES
    rest = (
        gain.bytes - of_tensors - gain.array_bytes
    ) / 4  # tensors come with objects of their own
    return max((of_tensors, "tensors"), (gain.array_bytes, "arrays"), (rest, "objects"))[1]
