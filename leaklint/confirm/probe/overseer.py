"""Watches the whole of the user's process, for growth that no finding accounts for."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import TYPE_CHECKING, Any

import torch

from . import census
from .events import Events
from .trend import MIN_SAMPLES, Trend, trend

if TYPE_CHECKING:
    from .recorder import Pass

#: A census reads every object, so after the first few it gets at most this share of the time.
_SHARE = 0.015
_FIRST_PER_LOOP, _FIRST_IN_ALL = MIN_SAMPLES + 2, 40
#: An inner loop is of interest once it has shown itself to be long.
_LONG_LOOP = 12
_TRACED_TURNS = 3
_MAX_TRACES = 4


class Overseer:
    def __init__(self, events: Events) -> None:
        self._events, self._process = events, os.getpid()
        self._sizes: dict[str, list[int]] = {}
        self._turns: dict[str, int] = {}
        self._sampled_turn: dict[str, int] = {}
        self._next_time, self._taken, self._traces = 0.0, 0, 0
        self._makers: census.Makers | None = None
        self._traced: Pass | None = None
        self._trace_ends, self._is_entered = 0, False

    def on_turn(self, current: Pass) -> None:
        if (
            current.depth and current.turns < _LONG_LOOP and current.loop not in self._sizes
        ) or self._taken < 0:
            return
        loop = current.loop
        turn = self._turns[loop] = self._turns.get(loop, 0) + 1
        if current is self._traced:
            self._safely(self._trace, turn)
        elif turn >= self._sampled_turn.get(loop, 1) * 1.05 and self._is_due(loop):
            self._sampled_turn[loop] = turn
            self._safely(self._sample, current, turn)

    def on_leave(self, current: Pass) -> None:
        if current is self._traced:
            self._safely(self._report)

    def _is_due(self, loop: str) -> bool:
        is_early = len(self._sizes.get(loop, ())) < _FIRST_PER_LOOP and self._taken < _FIRST_IN_ALL
        return is_early or time.monotonic() >= self._next_time

    def _safely(self, action: Any, *arguments: object) -> None:
        if os.getpid() != self._process:
            self._taken = -1
            return
        try:
            action(*arguments)
        except Exception as error:
            self._taken = -1
            self._events.send("census_failed", failure=repr(error))

    def _sample(self, current: Pass, turn: int) -> None:
        started = time.monotonic()
        with torch._C.DisableTorchFunction():
            amount = census.everything()
        self._next_time = started + (time.monotonic() - started) / _SHARE
        self._taken += 1
        sizes = self._sizes.setdefault(current.loop, [])
        sizes.append(amount.size)
        self._events.send(
            "census",
            loop=current.loop,
            turn=turn,
            amount=amount,
            reserved=_reserved_bytes(),
            resident=_resident_bytes(os.getpid()),
            workers=sum(map(_resident_bytes, _workers())),
        )
        has_risen = len(sizes) >= 5 and sizes[-1] > sizes[-2] > sizes[-3]
        if (
            not self._traced
            and self._traces < _MAX_TRACES
            and (has_risen or trend(sizes) is Trend.RISING)
        ):
            # Each try is longer, for a leak in a branch that is seldom taken.
            self._traced, self._trace_ends = current, turn + _TRACED_TURNS * 4**self._traces
            self._traces += 1
            self._makers = census.Makers()
            self._makers.__enter__()
            self._is_entered = True

    def _trace(self, turn: int) -> None:
        if turn >= self._trace_ends:
            self._stop_tracing()
        if turn >= self._trace_ends + 2:  # by now the turns' own variables have been overwritten
            self._report()

    def _stop_tracing(self) -> None:
        if self._makers and self._is_entered:
            self._is_entered = False
            self._makers.__exit__(None, None, None)

    def _report(self) -> None:
        self._stop_tracing()
        makers, self._makers, self._traced = self._makers, None, None
        with torch._C.DisableTorchFunction():
            found = makers.survivor() if makers else None
        if found:
            self._traces = _MAX_TRACES
            self._events.send("survivor", line=found[0], links=found[1])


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
