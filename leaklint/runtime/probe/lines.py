"""Records what tracing shows of the user's code: its loops' iterations, its lines and its errors.

Tracing slows a job, so it comes in bursts that run on credit. Credit accrues as a small share of
the time, and code that has not been seen before gets some more.
"""

from __future__ import annotations

import _thread
import sys
import time
import types
from dataclasses import replace

from ..budget import Budget
from ..endings import ends_a_loop
from ..messages import Progress
from ..tracking.makers import Makers
from . import counters
from .following import Following
from .host import Host
from .pacing import Kind
from .stores import Stores

#: What one event costs the job.
_EVENT_SECONDS, _EVENTS_BETWEEN_CHECKS = 3e-6, 64
#: The credit that a new line gets, and a new loop or suspect. A burst starts with at least the last.
_FOR_A_LINE, _FOR_A_LOOP, _LEAST_CREDIT = 0.002, 0.12, 1e-4
_SHARE = 0.003
#: Once a line has been measured over so many runs, it is known what the lines allocate.
_MEASURED_RUNS = 1000
#: Once the user's lines have gained this much, it is worth looking into the libraries that they call.
_STEADY_BYTES = 2**20


class Lines:
    def __init__(self, probe: Host, slowdown: float) -> None:
        """Start a record. `slowdown` is the share of the job's time that tracing costs, beside its events."""
        self._probe, self._slowdown = probe, slowdown
        self.begin()

    def begin(self, closeness: float = 1) -> None:
        """Start afresh, as a process that the job has forked does."""
        #: For each line: its runs, and how many snapshots preceded the last. The collector does not
        #: count strings and numbers, so these leave the job's collections as they were.
        self._runs: dict[str, int] = {}
        self._last_runs: dict[str, int] = {}
        self._errors: dict[str, tuple[str, int, int]] = {}
        self.gains: dict[tuple[str, str], list[int]] = {}
        self.stores, self.makers, self.lapses = Stores(), Makers(), 0
        self.following = Following(self._probe.ownership)
        self.has_credit = True
        self._kinds: dict[tuple[str, int], Kind] = {}
        #: The loops that have turned, by the file and first line of their function.
        self._loops: dict[tuple[str, int], list[Kind]] = {}
        self._running: dict[int, str] = {}
        self._is_close = False
        #: The names of the counters that are read at each line, and their last readings.
        self._measured: list[str] = []
        self._readings: dict[str, int] = {}
        self._credit, self._gifts = _FOR_A_LOOP, Budget(0.001, 0.8 * closeness)
        self._events, self._since, self._cpu = 0, time.monotonic(), time.process_time()

    # The events

    def line(self, file: str, number: int) -> None:
        line = f"{file}:{number}"
        runs = self._runs[line] = self._runs.get(line, 0) + 1
        self._last_runs[line] = self._probe.pacing.snapshots
        if runs == 1:
            self._give(_FOR_A_LINE)
            self._probe.keep_time()
        if self._is_close:
            self._probe.safely(self._look_closely, line)
        self._events += 1
        if self._events >= _EVENTS_BETWEEN_CHECKS:
            self.settle()

    def turn(self, code: types.CodeType, number: int) -> None:
        """Count an iteration of the loop that has jumped back to this line."""
        kind = self._kinds.get((code.co_filename, number))
        if kind is None:
            kind = self._probe.pacing.kind(f"{code.co_filename}:{number}")
            self._kinds[code.co_filename, number] = kind
            self._loops.setdefault((code.co_filename, code.co_firstlineno), []).append(kind)
            self._give(_FOR_A_LOOP)
        self._probe.step(kind)

    def call(self, frame: types.FrameType) -> None:
        """Count the start of a user's function as a step, if no code of the user's repeats it."""
        name, caller = frame.f_code.co_name, self.users_frame(frame.f_back)
        if frame.f_back and frame.f_back.f_code is frame.f_code:  # a recursion repeats itself
            caller = None
        if name[0] != "<" and not (caller and self._has_loops(caller.f_code)):
            is_direct = caller is not None and caller is frame.f_back
            if not is_direct:
                self._probe.step(self._probe.pacing.kind(f"the calls of {name}()"))

    def leave(self, frame: types.FrameType, is_final: bool) -> None:
        """Note that a frame of the user's is returning (`is_final`), or else yielding."""
        if self._is_close:
            caller = self.users_frame(frame.f_back)
            line = f"{caller.f_code.co_filename}:{caller.f_lineno}" if caller else ""
            self._probe.safely(self._look_closely, line)
        code = frame.f_code
        if is_final and (loops := self._loops.get((code.co_filename, code.co_firstlineno))):
            self._probe.leave(loops)

    def error(self, frame: types.FrameType, kind: type) -> None:
        """Note that an exception has been raised in a frame of the user's, or has come up to it."""
        if not ends_a_loop(kind):
            line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            count = self._errors.get(line, ("", 0, 0))[1]
            classes = " ".join(base.__name__ for base in kind.__mro__)
            self._errors[line] = classes, count + 1, self._runs.get(line, 0)

    def added_to(self, progress: Progress) -> Progress:
        """Return `progress` with the step counts and the findings of tracing added."""
        pacing, runs = self._probe.pacing, self._runs.copy()
        recent = (line for line, last in self._last_runs.copy().items() if last >= pacing.snapshots)
        return replace(
            progress,
            steps=[(kind.name, kind.count) for kind in list(pacing.kinds.values())],
            lines=[(line, runs.get(line, 1)) for line in recent],
            errors=[
                (line, error, count)
                for line, (error, count, run) in self._errors.copy().items()
                if runs.get(line, 0) <= run + 1
            ],
            stores=self.stores.listed(),
            library_stores=self.following.stores.listed(),
            library_lines=[*self.following.runs.copy().items()],
            gains=[(*key, size, count) for key, (size, count) in self.gains.copy().items()],
            library_gains=self.following.gains.listed(),
        )

    @property
    def has_seen_a_loop(self) -> bool:
        return bool(self._loops)

    def users_frame(self, frame: types.FrameType | None) -> types.FrameType | None:
        """Return the innermost frame of the user's code, from this one outwards."""
        while frame and not self._probe.ownership.has(frame.f_code.co_filename):
            frame = frame.f_back
        return frame

    def _has_loops(self, code: types.CodeType) -> bool:
        return (code.co_filename, code.co_firstlineno) in self._loops

    # Watching the suspects

    def follow(self, containers: list[int], names: list[str], rising: list[str]) -> bool:
        """Look for the lines that fill these containers, and for those that make the `rising` counters rise.

        `names` are those by which a library's code may know the growing holders. Return whether
        more of the libraries' code is to be followed than before.
        """
        self.stores.watch(containers)
        following, gains = self.following, self.gains.copy().items()
        followed, counter = following.names, following.gains.counter
        following.follow(containers, names)
        for name in ("used", "mapped"):
            gained = sum(size for key, (size, _) in gains if key[0] == name)
            if name in rising and gained > _STEADY_BYTES:
                following.gains.start(name)
        known = {name for (name, _), (_, runs) in gains if runs >= _MEASURED_RUNS}
        self._measured = [name for name in rising if name not in known]
        is_measuring = bool(self._measured) or following.gains.is_on
        was_close, self._is_close = self._is_close, self.stores.is_watching or is_measuring
        if self._is_close or following.names:
            self._give(_FOR_A_LOOP / 3)
        if not was_close:
            self.forget_the_present()
        return bool(following.names - followed) or following.gains.counter != counter

    def forget_the_present(self) -> None:
        """Drop the last readings, so that no line is blamed for what has changed since.

        This is for when code has run unseen, or the probe's own has.
        """
        self._running.pop(_thread.get_ident(), None)
        self._readings = {}
        self.stores.forget_the_present()
        self.makers.forget_the_present()
        self.following.forget_the_present()

    def _look_closely(self, next_line: str) -> None:
        started, thread = time.thread_time(), _thread.get_ident()
        line, is_alone = self._running.get(thread, ""), self._probe.threads == 1
        self.stores.check(line, {*self._running.values()} if line else (), is_alone)
        if is_alone and "torch" in sys.modules:
            self.makers.note(line)
        now = {name: counters.by_name(name) for name in self._measured}
        before, self._readings = self._readings, now  # which another thread may replace at any time
        for name in now.keys() & before.keys() if line else ():
            gains = self.gains.setdefault((name, line), [0, 0])
            gains[0], gains[1] = gains[0] + now[name] - before[name], gains[1] + 1
        if self.following.gains.is_on:
            self.following.gains.end_a_run(line)
        self._running[thread] = next_line
        if not next_line:
            del self._running[thread]
        self.charge(time.thread_time() - started)

    # Credit

    def settle(self, is_tracing: bool = True) -> None:
        """Charge for the tracing since the last call, and add what has accrued."""
        now, cpu = time.monotonic(), time.process_time()
        waited, worked = now - self._since, min(now - self._since, cpu - self._cpu)
        cost = self._events * _EVENT_SECONDS + worked * self._slowdown * is_tracing
        self._credit += min(waited * _SHARE, max(_FOR_A_LOOP - self._credit, 0)) - cost
        self._events, self._since, self._cpu = 0, now, cpu
        had_credit = self.has_credit
        self.has_credit = self._credit > (0 if had_credit else _LEAST_CREDIT)
        if is_tracing:
            self._probe.keep_time(at_once=not self.has_credit)

    def charge(self, seconds: float) -> None:
        self._credit -= seconds

    def welcome(self) -> None:
        """Give credit to a function that is running for the first time."""
        self._give(_FOR_A_LINE)

    def _give(self, seconds: float) -> None:
        gift = min(seconds - self._credit, max(self._gifts.left, seconds / 50))
        if gift > 0:
            self._gifts.spent += gift
            self._credit += gift
            self.has_credit = self._credit > 0
