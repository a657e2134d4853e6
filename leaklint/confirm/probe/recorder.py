"""What instrumented code calls: it notes the flagged lines as they run, and samples at loops."""

from __future__ import annotations

import gc
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from .events import Events
from .meter import Amount
from .trend import MIN_SAMPLES, Trend, trend
from .watches import KINDS, CycleWatch, RegistryWatch, ResultWatch

T = TypeVar("T")

#: Stands for the line's own repetition, where no loop that can be seen repeats it enough.
EACH_RUN = "each run of the line"
_DENSE_SAMPLES = 24
#: After those, sampling takes at most this share of the time.
_SAMPLING_SHARE = 0.08
_SAMPLED_PASSES = 3
_MAX_REPEATS = 12
#: A verdict is taken as clear once it has held for this many turns and seconds.
_SETTLED_TURNS, _SETTLED_SECONDS = 40, 4.0


class _Series:
    """One finding's samples in one pass through one loop."""

    def __init__(self, identity: int, hits: int) -> None:
        self.identity, self.hits, self.turns = identity, hits, 0
        self.sizes: list[int] = []


class _Pass:
    """One pass through a loop, from entering it to leaving it."""

    def __init__(self, loop: str, depth: int, hits: list[int], total: int) -> None:
        self.loop, self.depth, self.hits_on_entry, self.total = loop, depth, hits, total
        self.series: dict[int, _Series] = {}


class Recorder:
    def __init__(self, kinds: list[str], events: Events, stop: Callable[[], None] | None) -> None:
        self._kinds, self._events, self._stop = kinds, events, stop
        self._process, self._lock = os.getpid(), threading.RLock()
        self._identities = itertools.count()
        self.is_sampling = True
        self.is_made_up = False
        self.reset()

    def reset(self) -> None:
        self.watches = [KINDS[kind]() for kind in self._kinds]
        self.hits = [0] * len(self.watches)
        self._total = 0
        self._freed = [Amount()] * len(self.watches)
        self._active: list[_Pass] = []
        self._passes: dict[tuple[str, int], int] = {}
        self._each_run = _Pass(EACH_RUN, 1_000, list(self.hits), 0)
        self._settled: set[int] = set()
        self._lasting: list[int] = []
        self._first_hit = self._next_sample = 0.0
        for watch in self.watches:
            if isinstance(watch, RegistryWatch):
                watch.nothing_is_in_use = self.is_made_up

    # Called at the flagged lines

    def see(self, finding: int, attribute: str | None, variable: int | None, thing: T) -> T:
        if self._hit(finding):
            self.watches[finding].see(thing, attribute, variable)
        return thing

    def begin(self, finding: int) -> int:
        watch = self.watches[finding]
        if self._hit(finding) and isinstance(watch, ResultWatch):
            watch.begin()
        return finding

    def made(self, finding: int, thing: T) -> T:
        watch = self.watches[finding]
        if isinstance(watch, ResultWatch) and os.getpid() == self._process:
            with torch._C.DisableTorchFunction():
                watch.end()
        return thing

    def _hit(self, finding: int) -> bool:
        if os.getpid() != self._process:
            return False  # a DataLoader's worker
        if not self.hits[finding] and self.is_sampling:
            self._events.send("hit", finding=finding)
            self._first_hit = self._first_hit or time.monotonic()
            if self.watches[finding].sees_garbage:
                gc.disable()
            if self.watches[finding].is_lasting:
                self._lasting.append(finding)
        if not any(len(s.sizes) >= MIN_SAMPLES for p in self._active for s in p.series.values()):
            self._end_turn(self._each_run)
        self.hits[finding] += 1
        self._total += 1
        return True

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

    def enter(self, loop: str) -> _Pass:
        self._active.append(_Pass(loop, len(self._active), list(self.hits), self._total))
        return self._active[-1]

    def turn(self, loop: str) -> bool:
        for finding in self._lasting:
            self.hits[finding] += 1
            self._total += 1
        for current in reversed(self._active):
            if current.loop == loop:
                self._end_turn(current)
                break
        return True

    def leave(self, loop: str) -> None:
        for current in reversed(self._active):
            if current.loop == loop:
                self._active.remove(current)
                if current.series:
                    for watch in self.watches:
                        watch.prune()
                break

    def _is_worth_repeating(self, current: _Pass) -> bool:
        is_short = any(len(series.sizes) < MIN_SAMPLES + 2 for series in current.series.values())
        return is_short and current.depth == 0 and self._stop is not None

    # Sampling

    def _end_turn(self, current: _Pass) -> None:
        if current.total == self._total or not self.is_sampling or os.getpid() != self._process:
            return
        with self._lock:
            current.total = self._total
            due = [index for index in range(len(self.hits)) if self._counts_turn(current, index)]
            if due:
                started = time.monotonic()
                with torch._C.DisableTorchFunction():
                    self._sample(current, due)
                self._next_sample = started + (time.monotonic() - started) / _SAMPLING_SHARE
                if self._stop and len(self._settled) == len(self.watches):
                    self._stop()

    def _counts_turn(self, current: _Pass, finding: int) -> bool:
        """Count the turn if the finding's line ran in it, and tell whether to sample it."""
        hits, series = self.hits[finding], current.series.get(finding)
        if series is None:
            key = current.loop, finding
            if (
                hits == current.hits_on_entry[finding]
                or self._passes.get(key, 0) >= _SAMPLED_PASSES
            ):
                return False
            self._passes[key] = self._passes.get(key, 0) + 1
            series = current.series[finding] = _Series(next(self._identities), -1)
        if series.hits == hits:
            return False
        series.hits, series.turns = hits, series.turns + 1
        return len(series.sizes) < _DENSE_SAMPLES or time.monotonic() >= self._next_sample

    def _sample(self, current: _Pass, due: list[int]) -> None:
        cyclic = {i: w for i, w in enumerate(self.watches) if isinstance(w, CycleWatch)}
        for index, cycle in cyclic.items() if self.is_made_up else ():
            for holder in cycle.release_from_other_holders():
                self._events.send("released", finding=index, holder=holder)
        before = {index: watch.read().kept for index, watch in cyclic.items()}
        for watch in self.watches:
            watch.prune()
        gc.collect()
        for index, watch in enumerate(self.watches):
            if index not in due and index not in cyclic:
                continue
            watch.prune()
            reading = watch.read()
            if index in cyclic:
                self._freed[index] = self._freed[index].plus(before[index].less(reading.kept))
            if index in due:
                self._record(current, index, reading)

    def _record(self, current: _Pass, finding: int, reading: Any) -> None:
        series, freed = current.series[finding], self._freed[finding]
        total = reading.kept.plus(freed)
        series.sizes.append(total.bytes + total.nodes + total.objects)
        self._events.send(
            "sample",
            finding=finding,
            series=series.identity,
            loop=current.loop,
            depth=current.depth,
            turn=series.turns,
            kept=reading.kept,
            freed=freed,
            held_elsewhere=reading.held_elsewhere,
        )
        if series.turns >= _SETTLED_TURNS and time.monotonic() - self._first_hit > _SETTLED_SECONDS:
            shape = trend(series.sizes)
            if shape is Trend.RISING or (shape is not Trend.UNCLEAR and current.depth == 0):
                self._settled.add(finding)
