"""What instrumented code calls: it notes the flagged lines as they run, and counts the turns.

It imports no framework, which a user's command may want to configure first.
"""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from .events import Events
from .trend import MIN_SAMPLES, Trend, has_slowed, trend

if TYPE_CHECKING:
    from .sampler import Sampler

T = TypeVar("T")

#: Stands for the line's own repetition, where no loop that can be seen repeats it enough.
EACH_RUN = "each run of the line"
_DENSE_SAMPLES = 24
#: After those, each sample is this much further on than the last. In the user's own command it
#: also waits until sampling has taken no more than this share of the time.
_SPACING = 1.1
_SAMPLING_SHARE = 0.02
_SAMPLED_PASSES = 3
_MAX_REPEATS = 12
#: A verdict is taken as clear once it has held for this many turns and seconds.
_SETTLED_TURNS, _SETTLED_SECONDS = 40, 4.0


class Series:
    """One finding's samples in one pass through one loop."""

    def __init__(self, identity: int, loop: str, depth: int) -> None:
        self.identity, self.loop, self.depth = identity, loop, depth
        self.hits, self.turns, self.sampled_turn = -1, 0, 0
        self.sizes: list[int] = []
        self.sampled_turns: list[int] = []

    @property
    def is_slowing(self) -> bool:
        """Whether growth may have stopped in a gap between samples, which the next turns will show."""
        recent = range(max(len(self.sizes) - 3, 1), len(self.sizes))
        return any(has_slowed(self.sampled_turns[: i + 1], self.sizes[: i + 1]) for i in recent)


class Pass:
    """One pass through a loop, from entering it to leaving it."""

    __slots__ = ("depth", "hits_on_entry", "is_repeat", "loop", "series", "total", "turns")

    def __init__(self, loop: str, depth: int, hits: tuple[int, ...], total: int) -> None:
        self.loop, self.depth, self.hits_on_entry, self.total = loop, depth, hits, total
        self.series: dict[int, Series] = {}
        self.turns, self.is_repeat = 0, False


class Recorder:
    def __init__(
        self, findings: list[dict[str, Any]], events: Events, stop: Callable[[], None] | None
    ) -> None:
        """With no `stop`, this is the user's own command, which is only observed."""
        self._findings, self._events, self._stop = findings, events, stop
        self._process, self._lock = os.getpid(), threading.RLock()
        self._identities = itertools.count()
        self.is_sampling = True
        self.is_made_up = False
        #: Told of every turn of every loop, and of its end.
        self.on_turn: Callable[[Pass], None] | None = None
        self.on_leave: Callable[[Pass], None] | None = None
        self.reset()

    def reset(self) -> None:
        self.hits = [0] * len(self._findings)
        self.sampler: Sampler | None = None
        self._total = 0
        self._active: list[Pass] = []
        self._passes: dict[tuple[str, int], int] = {}
        self._each_run = Pass(EACH_RUN, 1_000, tuple(self.hits), 0)
        self._settled: set[int] = set()
        self._lasting: list[int] = []
        self._first_hit = self._next_sample = 0.0

    @property
    def is_in_a_long_loop(self) -> bool:
        """Whether a loop that can be seen is what repeats the code now running."""
        return any(current.turns > 1 for current in self._active[-1:])

    # Called at the flagged lines

    def see(self, finding: int, attribute: str | None, variable: int | None, thing: T) -> T:
        if sampler := self._hit(finding):
            sampler.watches[finding].see(thing, attribute, variable)
        return thing

    def begin(self, finding: int) -> int:
        if sampler := self._hit(finding):
            sampler.guarded(sampler.watches[finding].begin)
        return finding

    def made(self, finding: int, thing: T) -> T:
        if self.sampler and os.getpid() == self._process:
            self.sampler.guarded(self.sampler.watches[finding].end, thing)
        return thing

    def _hit(self, finding: int) -> Sampler | None:
        if os.getpid() != self._process:
            return None  # a DataLoader's worker
        if self.sampler is None:
            from .sampler import Sampler

            mode = "synthetic" if self.is_made_up else "program" if self._stop else "command"
            self.sampler = Sampler(self._findings, self._events, mode)
        if not self.hits[finding] and self.is_sampling:
            self.sampler.start(finding)
            self._first_hit = self._first_hit or time.monotonic()
            self._lasting += [finding] if self.sampler.watches[finding].is_lasting else []
        seen = (current.series.get(finding) for current in self._active)
        if not any(series and len(series.sizes) >= MIN_SAMPLES for series in seen):
            self._end_turn(self._each_run)
        self.hits[finding] += 1
        self._total += 1
        return self.sampler

    # Called at loops

    def rounds(self, loop: str) -> Iterator[None]:
        """Drives a loop once, or again if it is the outermost and too short to show a slope."""
        current = self.enter(loop)
        try:
            for _ in range(_MAX_REPEATS):
                before = self._total
                yield
                self._end_turn(current)
                if self._total == before or not self._is_worth_repeating(current):
                    break
                current.is_repeat = True
                self._events.send("repeated", loop=loop)
        finally:
            self.leave(loop)

    def iterate(self, loop: str, source: Any) -> Iterator[Any]:
        """The source of a comprehension. Like the comprehension, it starts the iterator at once."""
        return self._turns_of(loop, iter(source))

    def _turns_of(self, loop: str, items: Iterator[Any]) -> Iterator[Any]:
        self.enter(loop)
        try:
            for item in items:
                self.turn(loop)
                yield item
        finally:
            self.leave(loop)

    def enter(self, loop: str) -> Pass:
        current = Pass(loop, len(self._active), tuple(self.hits), self._total)
        self._active.append(current)
        return current

    def turn(self, loop: str) -> None:
        for finding in self._lasting:
            self.hits[finding] += 1
            self._total += 1
        for current in reversed(self._active):
            if current.loop == loop:
                current.turns += 1
                if current.total != self._total:
                    self._end_turn(current)
                if self.on_turn:
                    self.on_turn(current)
                return

    def leave(self, loop: str) -> None:
        for current in reversed(self._active):
            if current.loop == loop:
                self._active.remove(current)
                self._sample_last_turn(current)
                if current.series and self.sampler:
                    self.sampler.prune()
                if self.on_leave:
                    self.on_leave(current)
                return

    def _is_worth_repeating(self, current: Pass) -> bool:
        is_short = any(
            len(series.sizes) < MIN_SAMPLES + 2 and not self._findings[finding]["needs_new_values"]
            for finding, series in current.series.items()
        )
        return is_short and current.depth == 0 and self._stop is not None

    # Deciding when to sample

    def _end_turn(self, current: Pass) -> None:
        if not self.sampler or not self.is_sampling or os.getpid() != self._process:
            return
        with self._lock:
            current.total = self._total
            due = {
                i: current.series[i] for i in range(len(self.hits)) if self._counts_turn(current, i)
            }
            if not due:
                return
            started = time.monotonic()
            self.sampler.sample(due)
            self._next_sample = started + (time.monotonic() - started) / _SAMPLING_SHARE
            self._settled.update(i for i, series in due.items() if self._is_clear(series))
            if self._stop and len(self._settled) == len(self.hits):
                self._stop()

    def _sample_last_turn(self, current: Pass) -> None:
        """Growth that stopped after the last sample must not pass for growth without end."""
        due = {i: s for i, s in current.series.items() if s.sampled_turn < s.turns}
        for finding, series in due.items():
            series.turns += series.hits != self.hits[finding]  # a turn that was cut short
        if due and self.sampler and self.is_sampling and os.getpid() == self._process:
            self.sampler.sample(due)

    def _counts_turn(self, current: Pass, finding: int) -> bool:
        """Count the turn if the finding's line ran in it, and tell whether to sample it."""
        hits, series = self.hits[finding], current.series.get(finding)
        if self._findings[finding]["needs_new_values"] and any(p.is_repeat for p in self._active):
            return False
        if series is None:
            key = current.loop, finding
            if (
                hits == current.hits_on_entry[finding]
                or self._passes.get(key, 0) >= _SAMPLED_PASSES
            ):
                return False
            self._passes[key] = self._passes.get(key, 0) + 1
            series = current.series[finding] = Series(
                next(self._identities), current.loop, current.depth
            )
        if series.hits == hits:
            return False
        series.hits, series.turns = hits, series.turns + 1
        has_time = self._stop is not None or time.monotonic() >= self._next_sample
        is_far = series.turns >= series.sampled_turn * _SPACING
        if (is_far and has_time) or len(series.sizes) < _DENSE_SAMPLES or series.is_slowing:
            series.sampled_turn = series.turns
        return series.sampled_turn == series.turns

    def _is_clear(self, series: Series) -> bool:
        if series.turns < _SETTLED_TURNS or time.monotonic() - self._first_hit < _SETTLED_SECONDS:
            return False
        shape = trend(series.sizes)
        return shape is Trend.RISING or (shape is not Trend.UNCLEAR and series.depth == 0)
