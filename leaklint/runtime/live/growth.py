"""What has grown inside a block, or with each run of a cell."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping

from ..tracking import orphans
from ..tracking.ownership import Ownership
from ..tracking.snapshot import Record, Snapshot
from ..tracking.survey import OWN_SHARE
from ..tracking.tracker import Tracker
from ..tracking.weights import Weight
from . import shell
from .advice import advice_for
from .results import Holder, Holders

_LEAST_BYTES, _LEAST_OBJECT_BYTES = 256, 4096
_MAX_HOLDERS = 10


class _Comparison:
    """Each snapshot against the one before."""

    def __init__(self) -> None:
        self.tracker = Tracker(Ownership(), shell.hidden_names(), shell.roots)
        self.gains: dict[Hashable, Weight] = {}
        self._advice: dict[Hashable, str] = {}

    def look(self) -> None:
        gc.collect()
        self.tracker.look(self._choose, with_orphans=True)

    def _choose(self, records: Mapping[Hashable, Record], snapshot: Snapshot) -> list[Hashable]:
        timeline = self.tracker.timeline
        now, gains = len(timeline.moments) - 1, {}
        for key in records if now else ():
            series = timeline.series[key]
            gains[key] = series.at(now).less(
                series.at(now - 1) if series.changes[0] < now else Weight()
            )
        own = {key: gain.bytes for key, gain in gains.items()}
        for key, gain in gains.items():
            outer = (record.slot for record in records[key].path()[-2::-1])
            parent = next((slot for slot in outer if slot in gains), None)
            is_new = timeline.series[key].changes[0] == now
            if (
                parent
                and is_new
                and (gains[parent].entries > 0 or timeline.series[parent].changes[0] == now)
            ):
                own[key] = 0  # it has come with its holder
            elif parent:
                own[parent] -= gain.bytes
        chosen = [
            k for k, gain in gains.items() if own[k] >= OWN_SHARE * gain.bytes and _is_much(gain)
        ]
        chosen = sorted(chosen, key=lambda key: -gains[key].bytes)[:_MAX_HOLDERS]
        self.gains = {key: gains[key] for key in chosen}
        self._advice = {key: advice_for(records[key], snapshot) for key in chosen}
        return chosen

    def rows(self, keys: list[Hashable]) -> Iterator[Holder]:
        for key in keys:
            known, gain = self.tracker.descriptions[key], self.gains[key]
            line = (
                None
                if key == orphans.ORPHANS and not known.tests
                else self.tracker.storing_line(known)
            )
            chain = tuple(known.links)
            yield Holder(
                known.name,
                gain.bytes,
                gain.device_bytes,
                chain,
                self._advice[key],
                shell.shown(line),
                tuple(sorted(known.devices)),
            )


def _is_much(gain: Weight) -> bool:
    data = gain.tensor_bytes + gain.array_bytes
    return gain.bytes > 0 and (
        data >= _LEAST_BYTES or gain.nodes > 0 or gain.bytes >= _LEAST_OBJECT_BYTES
    )


@contextlib.contextmanager
def growth() -> Iterator[Holders]:
    """Gives a list that, once the block has ended, has the holders that grew inside it."""
    comparison, found = _Comparison(), Holders((), "It grew by:", "Nothing grew.")
    comparison.tracker.other_files.append(sys._getframe(2).f_code.co_filename)
    comparison.look()
    yield found
    comparison.look()
    found += comparison.rows(list(comparison.gains))


def left_by_each(run: Callable[[], None], runs: int) -> Holders:
    """What grows with every run but the first, which may fill caches."""
    comparison = _Comparison()
    tracker, keys = comparison.tracker, list[Hashable]()
    try:
        for number in range(runs):
            tracker.join_trace()
            run()
            tracker.end_trace()
            if 0 < number < runs - 1 and sys.gettrace() is None:
                tracker.begin_trace()
            comparison.look()
            keys = [key for key in comparison.gains if number == 1 or key in keys]
    finally:
        tracker.end_trace()
    heading = f"Each run leaves behind (measured over {runs} runs):"
    return Holders(comparison.rows(keys), heading, f"Nothing piled up in {runs} runs.")
