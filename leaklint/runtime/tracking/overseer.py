"""Runs a tracker in a process of the user's command, and sends what it finds as it goes."""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from ..containment import contain
from ..devices import is_capturing
from ..heap import top_frames, users_frame
from ..messages import Channel, TrackerFailed
from . import roots
from .ownership import Ownership
from .pacing import Pacing
from .rises import ENOUGH_STEPS, Course
from .snapshot import Record
from .steps import TIME
from .survey import Surveyor
from .tracker import Tracker

#: An inner loop is of interest from this iteration of a pass.
_INNER_TURNS = 5
#: The steps and seconds of each try at a trace. Later ones are for a branch that is seldom taken.
_TRACES = ((3, 0.0), (12, 0.2), (100, 0.5))
#: Time stands for steps once none has been seen for this long.
_TICK_SECONDS, _QUIET_SECONDS = 0.25, 1.0
#: A search for tensors that no variable holds reads every object's references.
_CHEAP_SECONDS = 0.15


class Overseer:
    def __init__(self, channel: Channel, own_folders: Sequence[str]) -> None:
        self._channel, self._pacing = channel, Pacing()
        self._tracker = Tracker(Ownership(own_folders))
        self._surveyor = Surveyor(self._tracker)
        self._lock, self._is_on, self._cost = threading.Lock(), True, 0.0
        #: The kind of step and its count, and the time, until which the trace goes on.
        self._trace_ends = "", 0, 0.0
        self._last_look = time.monotonic()

    def start_clock(self) -> None:
        # Not one of `threading`'s, which the program could see, or wait for.
        _thread.start_new_thread(self._tick, ())

    def stop(self) -> None:
        self._is_on = False
        self._tracker.end_trace()

    def step(self, kind: str, may_look: bool = True) -> None:
        steps = self._tracker.steps
        count = steps[kind] = steps[kind] + 1
        if self._tracker.is_tracing:
            self._safely(self._follow_trace)
        if may_look and count >= self._pacing.next_count.get(kind, 0):
            self._safely(self._look_if_due, kind, count)

    def turn(self, loop: str, depth: int, turns: int) -> None:
        self.step(loop, not depth or turns >= _INNER_TURNS)

    def leave(self, loop: str, turns: int) -> None:
        """Its function's variables may be about to go."""
        count = self._tracker.steps[loop]
        is_long = turns >= ENOUGH_STEPS and turns > count / 8
        if is_long and self._pacing.is_unseen(loop, count + 1):
            self._safely(self._look_after, loop)

    def returning(self) -> None:
        if self._tracker.is_tracing:
            self._tracker.let_go_of(users_frame())

    def finish(self, error: BaseException | None) -> None:
        """The frames that an error came through still have their variables."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)] if error else []
        if self._tracker.timeline.moments or frames:
            self._safely(self._look_last, frames, waits=True)
        self.stop()

    def _safely(self, action: Callable[..., None], *arguments: object, waits: bool = False) -> None:
        if not self._is_on or not self._lock.acquire(waits, 5 if waits else -1):
            return
        try:
            action(*arguments)
        except Exception as error:
            contain(error, self._fail)
        finally:
            self._lock.release()

    def _fail(self, error: Exception) -> None:
        self.stop()
        self._channel.send(TrackerFailed(repr(error)))

    def _look_if_due(self, kind: str, count: int) -> None:
        is_rising = any(rise.course is Course.SUSPECT for rise in self._surveyor.rising.values())
        if self._pacing.is_due(kind, count, is_rising):
            self._look(kind)

    def _look_after(self, loop: str) -> None:
        """The last iteration is over, as the others were at the start of the next."""
        self._tracker.steps[loop] += 1
        self._look(loop)
        self._tracker.steps[loop] -= 1

    def _look_last(self, frames: list[types.FrameType]) -> None:
        self._tracker.end_trace()
        self._look("", frames)

    def _look(self, kind: str, frames: Iterable[types.FrameType] = ()) -> None:
        started, tracker = time.thread_time(), self._tracker
        traced, moments = self._trace_ends[0], tracker.timeline.moments
        if (
            tracker.is_tracing
            and moments[-1].steps.get(traced) == tracker.steps[traced]
            and kind != traced
        ):
            tracker.end_trace()  # its loop may have ended
        with _alone():
            if _is_in_a_backward_pass() or is_capturing():
                return
            with_orphans = self._cost < _CHEAP_SECONDS or self._pacing.may_force
            tracker.look(lambda records, _: self._choose(records, kind), with_orphans, frames)
            self._channel.send(self._surveyor.survey())
        self._last_look, cost = time.monotonic(), time.thread_time() - started
        self._cost = cost if with_orphans else self._cost
        self._pacing.looked(kind, dict(tracker.steps), cost)
        if kind not in ("", TIME):
            tracker.join_trace()

    def _choose(self, records: Mapping[Hashable, Record], kind: str) -> list[Hashable]:
        tracker, chosen = self._tracker, self._surveyor.choose(records)
        known = [tracker.descriptions.get(key) for key in chosen if key in records]
        tries = min(
            (0 if d is None else d.traces for d in known if not (d and d.stored_at)),
            default=len(_TRACES),
        )
        # A debugger, or a measure of coverage, keeps its place.
        if tries < len(_TRACES) and kind and not tracker.is_tracing and sys.gettrace() is None:
            steps, seconds = _TRACES[tries]
            self._trace_ends = kind, tracker.steps[kind] + steps, time.monotonic() + seconds
            tracker.begin_trace()
        return chosen

    def _follow_trace(self) -> None:
        tracker, (kind, count, until) = self._tracker, self._trace_ends
        is_long = tracker.steps[kind] >= count and time.monotonic() >= until
        has_run_twice = tracker.steps[kind] >= count - 1 or until > self._last_look
        if is_long or time.monotonic() > until + 60 or (has_run_twice and tracker.has_traced_all):
            tracker.end_trace()
            self._channel.send(self._surveyor.survey())
        else:
            tracker.join_trace()

    def _tick(self) -> None:
        counted, quiet_since, longest_wait = 0, time.monotonic(), 0.0
        while self._is_on:
            time.sleep(_TICK_SECONDS)
            steps, waited = self._tracker.steps, time.monotonic() - quiet_since
            if (total := sum(list(steps.values())) - steps[TIME]) != counted:
                longest_wait = max(longest_wait, waited) if counted > ENOUGH_STEPS else 0.0
                counted, quiet_since = total, time.monotonic()
            elif waited > max(_QUIET_SECONDS, 3 * longest_wait) and self._runs_own_code():
                self.step(TIME)

    def _runs_own_code(self) -> bool:
        files = [frame.f_code.co_filename for frame in roots.running_frames()]
        is_importing = any(file.startswith("<frozen importlib") for file in files)
        return not is_importing and any(map(self._tracker.ownership.has, files))


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    """Keeps other threads from being given a turn, as far as Python allows."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(10)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def _is_in_a_backward_pass() -> bool:
    """In another thread, which may free a node's saved tensors as they are read."""
    own = threading.get_ident()
    tops = (frame for thread, frame in top_frames().items() if thread != own)
    return any(frame.f_code.co_name in ("_engine_run_backward", "backward") for frame in tops)
