"""Takes one sample of each finding that is due, and explains those that are seen to grow."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import chain
from .allocator import NoAllocator
from .allocator_watches import AllocatedWatch, CachedWatch, GarbageWatch, RecordedWatch
from .cycle_watches import CycleWatch, GradientWatch, LeavesWatch
from .events import Events
from .meter import Amount, meters, sampling, versions
from .result_watch import ResultWatch
from .trend import MIN_SAMPLES
from .watches import GraphWatch, LastingWatch, Reading, RegistryWatch, ValuesWatch, Watch

if TYPE_CHECKING:
    from .recorder import Series

_CONTROL_SECONDS = 10
_KINDS = {
    "holder": Watch,
    "lasting": LastingWatch,
    "leaves": LeavesWatch,
    "graph": GraphWatch,
    "values": ValuesWatch,
    "registry": RegistryWatch,
    "cycle": CycleWatch,
    "gradient": GradientWatch,
    "result": ResultWatch,
    "allocated": AllocatedWatch,
    "recorded": RecordedWatch,
    "cached": CachedWatch,
    "garbage": GarbageWatch,
}


class Sampler:
    def __init__(self, findings: list[dict[str, Any]], events: Events, mode: str) -> None:
        self._findings, self._events, self._mode = findings, events, mode
        self.watches = [_KINDS[finding["kind"]]() for finding in findings]
        self._cycles = {i: w for i, w in enumerate(self.watches) if isinstance(w, CycleWatch)}
        #: For each cycle, all that collections have freed so far, and what there was last time.
        self._freed = dict.fromkeys(self._cycles, Amount())
        self._last = dict.fromkeys(self._cycles, Amount())
        self._explained: set[int] = set()
        self._is_broken = False
        for watch in self.watches:
            if isinstance(watch, RegistryWatch):
                watch.nothing_is_in_use = mode == "synthetic"
            elif isinstance(watch, AllocatedWatch):
                watch.collects = mode != "command"

    def start(self, finding: int) -> None:
        self._events.send("hit", finding=finding)
        watch = self.watches[finding]
        if isinstance(watch, AllocatedWatch) and watch.collects:
            gc.collect()
            gc.freeze()  # the framework's own objects would make every collection slow
        if isinstance(watch, (CycleWatch, GarbageWatch)) and self._mode != "command":
            gc.disable()

    def prune(self) -> None:
        for watch in self.watches:
            watch.prune()

    def sample(self, due: dict[int, Series]) -> None:
        self.guarded(self._sample, due)

    def guarded(self, action: Callable[..., None], *arguments: object) -> None:
        """A fault in the probe must neither reach the user's code nor pass for a flat reading."""
        if self._is_broken:
            return
        try:
            with sampling():
                action(*arguments)
        except Exception as error:
            self._is_broken = True
            is_explained = isinstance(error, NoAllocator)
            failure = str(error) if is_explained else f"the probe failed on {versions()}: {error!r}"
            self._events.send("broken", failure=failure)

    def _sample(self, due: dict[int, Series]) -> None:
        # Only between a snippet's own turns is every object known to have been dropped.
        is_between_turns = self._mode == "synthetic" and all(s.depth == 0 for s in due.values())
        for index, cycle in self._cycles.items() if is_between_turns else ():
            if cycle.release_from_other_holders():
                self._events.send("released", finding=index)
        self.prune()
        for index, series in due.items():
            if index not in self._explained and _is_growing(series):
                self._explain(index)
        before = {index: watch.read() for index, watch in self._cycles.items()}
        native = [w for w in map(self.watches.__getitem__, due) if isinstance(w, AllocatedWatch)]
        for watch in native:
            watch.before_collection()
        if self._mode == "command":
            if native:
                gc.collect()  # the allocator cannot tell garbage from what is kept
            readings = {
                index: self._uncollected(index, reading) for index, reading in before.items()
            }
        else:
            gc.collect()
            self.prune()
            readings = {index: watch.read() for index, watch in self._cycles.items()}
            for index, reading in readings.items():
                self._freed[index] = self._freed[index].plus(before[index].kept.less(reading.kept))
        for index, series in due.items():
            reading = readings.get(index) or self.watches[index].read_in(series.identity)
            self._record(index, series, reading)

    def _uncollected(self, index: int, reading: Reading) -> Reading:
        """The user's collector is left alone, so garbage is told by what it is, or by its going."""
        if self._findings[index]["kind"] != "cycle":
            return reading
        gained, self._last[index] = reading.kept.less(self._last[index]), reading.kept
        is_garbage = reading.is_collectable or any(self._freed[index])
        if is_garbage or self._cycles[index].has_lost_a_cycle:
            self._freed[index] = self._freed[index].plus(gained)
            return reading._replace(kept=Amount())
        return reading

    def finish(self) -> None:
        """At the end of the user's command, a collection can do no harm, and settles what is left."""
        with contextlib.suppress(Exception), sampling():
            before = {index: watch.read().kept for index, watch in self._cycles.items()}
            gc.collect()
            for index, watch in self._cycles.items():
                left = watch.read().kept
                self._events.send(
                    "collected", finding=index, freed=left.size < before[index].size / 2
                )

    def _record(self, finding: int, series: Series, reading: Reading) -> None:
        freed = self._freed.get(finding, reading.freed)
        total = reading.kept.plus(freed)
        series.sizes.append(total.size)
        series.sampled_turns.append(series.turns)
        self._events.send(
            "sample",
            finding=finding,
            series=series.identity,
            loop=series.loop,
            depth=series.depth,
            turn=series.turns,
            kept=reading.kept,
            freed=freed,
            held_elsewhere=reading.held_elsewhere,
            collections=gc.get_stats()[-1]["collections"],
            cuda_free=max(m.free_device_bytes() for m in meters())
            if total.measured_bytes
            else None,
        )

    def _explain(self, finding: int) -> None:
        watch = self.watches[finding]
        if links := chain.of_watch(watch, self._findings[finding]["label"]):
            self._explained.add(finding)
            self._events.send("chain", finding=finding, links=links)
            # The control counts torch's tensors, and no other framework survives a fork.
            torch = sys.modules.get("torch") if self._findings[finding]["uses_torch"] else None
            can_fork = sys.platform == "linux" and torch and not torch.cuda.is_initialized()
            if self._mode != "command" and can_fork:
                self._run_control(finding)

    def _run_control(self, finding: int) -> None:
        """In a copy of the process, cut the reference and count what the whole heap loses."""
        from . import census

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about threads, which the copy does not use
            copy = os.fork()
        if copy:
            os.waitpid(copy, 0)
            return
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_CONTROL_SECONDS)
            is_cycle = finding in self._cycles
            if not is_cycle:
                gc.collect()
            before = census.everything()
            if self.watches[finding].cut():
                if not is_cycle:  # a cycle that has been cut must go without the collector's help
                    gc.collect()
                self._events.send(
                    "control", finding=finding, freed=before.less(census.everything())
                )
        finally:
            os._exit(0)


def _is_growing(series: Series) -> bool:
    sizes = series.sizes
    return 3 <= len(sizes) <= 3 * MIN_SAMPLES and sizes[-1] > sizes[-2] > sizes[0]
