"""Watches the whole of the user's process, for growth that no finding accounts for."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable

import torch

from ..containment import contain
from ..messages import Census, CensusFailed, Channel, Survivor
from ..meter import sampling
from ..trend import MIN_SAMPLES, Trend, trend
from . import census
from .budget import Budget
from .makers import Makers
from .series import Pass

#: A census reads every object, so after the first few it gets at most this share of the time.
_SHARE = 0.015
_FIRST_PER_LOOP, _FIRST_IN_ALL = MIN_SAMPLES + 2, 40
#: An inner loop is of interest once it has shown itself to be long.
_LONG_LOOP = 12
_TRACED_TURNS = 3
_MAX_TRACES = 4


class _Loop:
    """All the passes through one loop."""

    def __init__(self, name: str) -> None:
        self.name, self.turns, self.sampled_turn = name, 0, 0
        self.sizes: list[int] = []

    @property
    def has_just_risen(self) -> bool:
        return len(self.sizes) > 1 and self.sizes[-1] > max(self.sizes[:-1])


class Overseer:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._budget = channel, Budget(_SHARE)
        self._loops: dict[str, _Loop] = {}
        self._latest: _Loop | None = None
        self._taken, self._traces, self._has_failed = 0, 0, False
        self._makers, self._trace_ends = Makers(), 0
        self._traced: Pass | None = None

    def on_turn(self, current: Pass) -> None:
        name = str(current.loop)
        if current.depth and current.turns < _LONG_LOOP and name not in self._loops:
            return
        loop = self._loops.get(name) or self._loops.setdefault(name, _Loop(name))
        loop.turns += 1
        if len(loop.sizes) >= MIN_SAMPLES:
            self._latest = loop
        if current is self._traced:
            self._safely(self._trace, loop.turns)
        elif self._is_due(loop):
            self._safely(self._sample, loop)
            self._safely(self._trace_if_rising, current, loop)

    def on_leave(self, current: Pass) -> None:
        """The loop may have begun to grow since its last census, and its variables are about to go."""
        if current is self._traced:
            self._safely(self._report)
        loop = self._loops.get(str(current.loop))
        if loop and len(loop.sizes) >= MIN_SAMPLES and loop.turns > loop.sampled_turn:
            is_long = current.turns > loop.turns / 8  # so that many short passes cost few
            if is_long or self._budget.has_time:
                self._safely(self._sample, loop, True)

    def finish(self) -> None:
        if self._traced:
            self._safely(self._report)
        if self._latest and self._latest.turns > self._latest.sampled_turn:
            self._safely(self._sample, self._latest, True)

    def _is_due(self, loop: _Loop) -> bool:
        if len(loop.sizes) < _FIRST_PER_LOOP:
            return self._taken < _FIRST_IN_ALL or self._budget.has_time
        if loop.turns < loop.sampled_turn * 1.05:
            return False
        is_in_doubt = loop.has_just_risen and trend(loop.sizes) is not Trend.RISING
        return is_in_doubt or loop.turns >= 2 * loop.sampled_turn or self._budget.has_time

    def _safely(self, action: Callable[..., None], *arguments: object) -> None:
        try:
            if not self._has_failed:
                with sampling():
                    action(*arguments)
        except Exception as error:
            contain(error, self._fail)

    def _fail(self, error: Exception) -> None:
        self._has_failed = True
        self._makers.stop()
        self._channel.send(CensusFailed(repr(error)))

    def _sample(self, loop: _Loop, is_after_the_turn: bool = False) -> None:
        with self._budget:
            amount = census.everything()
        self._taken, loop.sampled_turn = self._taken + 1, loop.turns
        loop.sizes.append(amount.size)
        resident, workers = _resident_bytes(os.getpid()), sum(map(_resident_bytes, _workers()))
        self._channel.send(
            Census(
                loop.name,
                loop.turns + is_after_the_turn,
                amount,
                _reserved_bytes(),
                resident,
                workers,
            )
        )

    def _trace_if_rising(self, current: Pass, loop: _Loop) -> None:
        sizes = loop.sizes
        has_risen = len(sizes) >= 5 and sizes[-1] > sizes[-2] > sizes[-3]
        # A debugger, or a measure of coverage, keeps its place.
        is_free = sys.gettrace() is None and threading.current_thread() is threading.main_thread()
        is_wanted = not self._traced and self._traces < _MAX_TRACES
        if is_free and is_wanted and (has_risen or trend(sizes) is Trend.RISING):
            # Each try is longer, for a leak in a branch that is seldom taken.
            self._traced, self._trace_ends = current, loop.turns + _TRACED_TURNS * 4**self._traces
            self._traces += 1
            self._makers.start()

    def _trace(self, turn: int) -> None:
        if turn >= self._trace_ends:
            self._makers.stop()
        if (
            turn >= self._trace_ends + 2
        ):  # by now the iterations' own variables have been overwritten
            self._report()

    def _report(self) -> None:
        self._makers.stop()
        makers, self._makers, self._traced = self._makers, Makers(), None
        if found := makers.survivor():
            self._traces = _MAX_TRACES
            self._channel.send(Survivor(*found))


def _reserved_bytes() -> int:
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    return sum(torch.cuda.memory_reserved(device) for device in devices)


def _workers() -> list[int]:
    children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
    return [child.pid for child in list(children) if child.pid]


def _resident_bytes(process: int) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{process}/statm") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0
