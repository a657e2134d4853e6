"""The probe of one process: it is told of steps, and has a snapshot taken at some of them."""

from __future__ import annotations

import _thread
import functools
import gc
import os
import signal
import sys
import time
import traceback
import types
from collections.abc import Callable, Sequence

from ..budget import Budget
from ..containment import contain
from ..devices import gpus_in_use, is_capturing, is_started
from ..endings import ended_by
from ..importing import is_importing, loaded
from ..job import WatchedJob
from ..messages import Broken, Copied, Counters, End, Message, Progress, Started, Summit, append
from ..meter import meter_of
from ..ownership import Ownership
from ..resident import peak_bytes
from ..tracking.steps import TIME
from . import counters, hooks, walking
from .forking import CAN_FORK, Forker
from .libc import IS_LINUX
from .lines import Lines
from .monitoring import Monitoring
from .pacing import COST_OF_A_PAUSE, Kind, Pacing
from .summits import Summits
from .timer import Timer
from .tracing import Tracing

#: Time stands for steps once none has been seen for this long, or ten times as long where hooks count them.
_QUIET_SECONDS = 0.1
#: A job that is over sooner, and is traced throughout, never has the timer's thread.
_TIMER_SECONDS = 0.5
#: At its end, a process waits this long for another thread to finish a snapshot.
_STOP_SECONDS = 2.0
#: A job that outruns the walks waits for each of them at most this long.
_LONGEST_WAIT, _FEW_COPIES, _MAX_COPIES = 0.15, 4, 24
#: With less free memory than this, no copy is made.
_LEAST_ROOM = 2**29
_CLOSE_PROCESSES = 5
#: As torchrun, Lightning and SLURM set it.
_RANKS = ("RANK", "LOCAL_RANK", "SLURM_PROCID")
#: A training step is usually at its highest as its backward pass begins.
_DENSE_PASSES = 4


class Probe:
    def __init__(self, job: WatchedJob, folder: str, ownership: Ownership) -> None:
        self._job, self._folder, self.ownership = job, folder, ownership
        self.is_on, self._sees_backward = True, False
        self._events: Tracing | Monitoring | None = None
        if sys.version_info >= (3, 11):
            self._events = Monitoring(self) if hasattr(sys, "monitoring") else Tracing(self)
        self.lines = self._events.lines if self._events else Lines(self, slowdown=0)
        self._begin()

    def _begin(self) -> None:
        self._stem = os.path.join(self._folder, f"{os.getpid()}-{time.time_ns()}")
        # A job that starts process after process must not pay for a close watch on each.
        closeness = min(_CLOSE_PROCESSES / (self._state()[1] + 1), 1) ** 2
        self.pacing, self._waits = Pacing(closeness), Budget(0.001, 0.6 * closeness)
        self._summits = Summits(closeness)
        self.lines.begin(closeness)
        self._forker = Forker(self._job["supervisor"]) if CAN_FORK else None
        self._lock, self._timer = _thread.allocate_lock(), Timer(self._tick)
        self._began = self._last_step = time.monotonic()
        self._paused, self._queues = 0.0, Budget(0.001, closeness)
        self._holder: int | None = None
        self._is_young = True
        self._has_spoken = self._has_hooked_steps = self._awaits_suspects = False

    def start(self) -> None:
        self.send()
        self._events.start() if self._events else self.keep_time(at_once=True)

    # What the job's threads call

    def step(self, kind: Kind) -> None:
        kind.count += 1
        self._last_step = now = time.monotonic()
        if kind.count >= kind.next_count or now >= kind.next_time:
            self._alone(self._read, kind)
            self._last_step = time.monotonic()  # the probe's own pause is no silence of the job's

    def hooked_step(self, name: str) -> None:
        """Count a step of a library's, in whose thread tracing can also resume."""
        self._has_hooked_steps = True
        self.step(self.pacing.kind(name))
        self.keep_time()
        if self._events:
            self._events.resume()

    def count_backward_passes(self) -> None:
        self._sees_backward = hooks.before_each_backward_pass(self._before_backward)

    def _before_backward(self) -> None:
        summits = self._summits
        summits.backward_passes += 1
        if summits.awaits_backward or summits.backward_passes <= _DENSE_PASSES:
            self._alone(self._look_at_the_top, True)

    def leave(self, loops: Sequence[Kind]) -> None:
        """Take a last snapshot, if one is worth it, as a function with these loops drops its variables."""
        if kind := next((kind for kind in loops if self.pacing.is_unseen(kind)), None):
            self._alone(self._snapshot_now, kind)

    def keep_time(self, at_once: bool = False) -> None:
        is_due = at_once or time.monotonic() - self._began > _TIMER_SECONDS
        if is_due and self.is_on and not self._timer.is_running:
            self._is_young = False
            self._timer.start()

    def awaits_its_timer(self) -> bool:
        """Start the timer for the first time if that is due, and return whether it is still to come.

        A job may enter a library at once and stay there, so that none of its own lines can do this.
        """
        if self._is_young and not is_importing():
            self.keep_time()
            return self._is_young
        return False

    @property
    def threads(self) -> int:
        """How many of the job's own threads there are. On a GPU, autograd runs hooks in one more."""
        return 1 + _thread._count() + is_started()

    def before_a_fork(self) -> None:
        # From Python 3.12, `os.fork` warns if the process has another thread, even just after it.
        self._is_young = False
        if isinstance(self._events, Monitoring) and self._timer.is_running:
            self._timer.stop(waits=True)
            self.lines.welcome()
            self._events.resume()

    def after_a_fork(self) -> None:
        if self.is_on:
            self.safely(self._begin)
            self._events.resume() if self._events else self.keep_time(at_once=True)

    def finish(self) -> None:
        if self.is_on:
            self._alone(self._finish, waits=True)
            self._timer.stop(waits=True)
            self._stop()

    def safely(self, action: Callable[..., object], *arguments: object) -> None:
        """Call the probe's own code, whose failure must neither reach the job nor go unreported."""
        try:
            action(*arguments)
        except RecursionError:  # the job is near its limit, and may well come back from there
            pass
        except Exception as error:
            contain(error, self._fail)

    def send(self, *messages: Message) -> None:
        if not self._has_spoken:
            rank, self._has_spoken = next(filter(None, map(os.environ.get, _RANKS)), ""), True
            ids = int(rank) if rank.isdigit() else None, os.getpid(), os.getppid()
            sees_errors = isinstance(self._events, Monitoring) and self._events.has_a_tool
            test = os.environ.get("PYTEST_CURRENT_TEST")
            messages = Started(*ids, time.time(), CAN_FORK, sees_errors, test), *messages
        for message in messages:
            append(f"{self._stem}.messages", message)

    # What follows runs under the lock

    def _alone(self, action: Callable[..., None], *arguments: object, waits: bool = False) -> None:
        """Call `action` safely under the probe's lock, or skip it if the lock stays taken.

        A thread waits briefly for the lock, since it would otherwise run on unseen. `waits` allows
        longer.
        """
        lock, thread = self._lock, _thread.get_ident()
        if not self.is_on or self._holder == thread:  # a finalizer or a signal handler of the job's
            return
        # The probe's temporary objects are not to bring on a collection. No other thread may see that.
        holds_the_collector = gc.isenabled() and not (_thread._count() or self._timer.is_calling)
        taken: list[bool] = []
        try:
            if holds_the_collector:
                gc.disable()
            started = time.monotonic()
            patience = _STOP_SECONDS if waits else max(min(self._queues.left, _LONGEST_WAIT * 2), 0)
            # A signal handler may raise after any call, so the lock is taken and noted in one.
            taken += filter(None, map(lock.acquire, (True,), (patience,)))
            self._queues.spent += time.monotonic() - started
            if taken and self.is_on:
                self._holder = thread
                self.safely(action, *arguments)
        finally:
            try:
                if taken:
                    self._holder = None
                    lock.release()
            finally:
                if holds_the_collector:
                    gc.enable()

    def _fail(self, error: Exception) -> None:
        self._stop()
        self.send(Broken(repr(error)))

    def _stop(self) -> None:
        self.is_on = False
        self._timer.stop()
        if self._events:
            self._events.stop()

    def _tick(self) -> None:
        if is_importing() and not self.lines.lapses:
            return  # what an import allocates is no growth
        if self._events:
            self.safely(self._events.tick)
        if not is_importing() and self._summits.budget.has_time:
            self._alone(self._look_at_the_top, False)
        quiet = _QUIET_SECONDS * (10 if self._has_hooked_steps else 1)
        if time.monotonic() - self._last_step > quiet and not is_importing():
            kind = self.pacing.kind(TIME)
            kind.count += 1
            if time.monotonic() >= kind.next_time and CAN_FORK:
                self._alone(self._read, kind)

    def _read(self, kind: Kind) -> None:
        if is_capturing():
            return
        with self.pacing.readings:
            self._follow_suspects()
            now = counters.read()
            pages = now.resident + sum(size for _, size in now.reserved)
            is_due = self.pacing.is_due(kind, counters.in_use(now), pages)
            self.pacing.plan_the_next_reading(kind, is_due)
        if is_due:
            self._snapshot(kind, now)

    def _look_at_the_top(self, is_before_backward: bool) -> None:
        summits = self._summits
        if is_capturing() or not self._forker:
            return
        started = time.thread_time()
        level = counters.level()
        is_awaited = is_before_backward and summits.awaits_backward
        is_due = summits.is_due(level)
        if is_awaited or (is_due and len(self._forker.running()) < _FEW_COPIES):
            summits.note_look(level, is_before_backward)
            self._fork_at_the_top(counters.read(), is_before_backward)
        summits.budget.spent += (time.thread_time() - started) * COST_OF_A_PAUSE

    def _fork_at_the_top(
        self, now: Counters, is_before_backward: bool, frames: Sequence[types.FrameType] = ()
    ) -> None:
        """Fork a copy that describes what is live at this peak.

        A job that is short of memory gets none. One that has ended needs less room, since it writes no
        more pages.
        """
        began, copies = time.monotonic(), len(self._forker.running()) if self._forker else 0
        needed = _LEAST_ROOM + (0 if frames else now.resident * (copies + 1))
        if not self._forker or self._state()[0] < needed:
            return
        passes = self._summits.backward_passes if self._sees_backward else None
        top = Summit(time.time(), now, passes, is_before_backward)
        self.send()
        look = functools.partial(
            walking.look_at, top, self._stem, frames, self.ownership, _blocks()
        )
        if copy := self._forker.fork(look):
            self.send(Copied(copy, time.monotonic() - began, is_a_survey=False))
        self._paused += time.monotonic() - began

    def _snapshot_now(self, kind: Kind) -> None:
        if not is_capturing():
            self._snapshot(kind, counters.read())

    def _finish(self) -> None:
        error = getattr(sys, "last_value", None)
        ending = ended_by(error, self._job["own_folders"]) if error else End("finished")
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__ if error else None)]
        if ending.cause == "out-of-memory":
            self._fork_at_the_top(counters.read(), False, frames)
        if self.pacing.snapshots or frames:
            self._snapshot(None, counters.read(), frames)
        self.send(self.lines.added_to(self._progress()), ending)
        self.is_on = False  # the timer may be waiting for its turn
        self._wait(min(self._waits.left, _LONGEST_WAIT))  # or shutting down copies every page

    def _snapshot(
        self, kind: Kind | None, now: Counters, frames: Sequence[types.FrameType] = ()
    ) -> None:
        began, earlier, room = time.monotonic(), self._wait_for_copies(kind), self._state()[0]
        self._paused += (resumed := time.monotonic()) - began
        # At worst, the job writes to every page while its copies live.
        is_short = room < now.resident * (len(earlier) + 1)
        most = _MAX_COPIES if kind and self.pacing.is_urgent(kind) else _FEW_COPIES
        is_crowded = kind is not None and len(earlier) >= most
        if is_crowded or (is_short and earlier) or room < _LEAST_ROOM:
            return
        before = counters.in_use(counters.read())
        walk = walking.Walk(
            self._stem,
            self.ownership,
            kind.name if kind else "",
            self._progress(),
            counters.for_a_snapshot(now),
            [(name, meter_of("torch").free_bytes(name)) for name, _ in now.allocated],
            _blocks(),
            self.lines,
            frames,
        )
        self.send()
        started = time.thread_time()
        copy = (
            self._forker.fork(functools.partial(walk.in_a_copy, earlier)) if self._forker else None
        )
        if not self._forker:
            walk.in_the_job()
        seconds = time.thread_time() - started
        del walk
        if copy:
            self._awaits_suspects = True
            if is_short and self._wait(1.0):
                os.kill(copy, signal.SIGKILL)
            self.send(Copied(copy, time.monotonic() - began))
        self.pacing.note_snapshot(kind, seconds, max(counters.in_use(counters.read()) - before, 0))
        self._paused += time.monotonic() - resumed

    def _wait_for_copies(self, kind: Kind | None) -> list[int]:
        """Wait briefly for the copies, and return those that are still running.

        This lets a short job's walks keep up, since they tell which lines to look for.
        """
        with self._waits:
            is_worth_it = kind is not None and kind.name != TIME
            running = self._wait(min(self._waits.left, _LONGEST_WAIT) if is_worth_it else 0)
        self._follow_suspects()
        return running

    def _wait(self, seconds: float) -> list[int]:
        deadline = time.monotonic() + seconds
        while (running := self._forker.running() if self._forker else []) and (
            time.monotonic() < deadline
        ):
            time.sleep(0.001)
        return running

    def _follow_suspects(self) -> None:
        if self._awaits_suspects and self._forker:
            self._awaits_suspects = bool(self._forker.running())
            if found := walking.suspects(self._stem):
                self.pacing.note_walk(found.seconds)
                is_new = self.lines.follow(found.containers, found.names, found.rising)
                if self._events and is_new:
                    self._events.follow_libraries()

    def _state(self) -> list[int]:
        """Return the supervisor's figures: the free memory, and the processes that have had snapshots."""
        with open(os.path.join(self._folder, "state"), "rb") as file:
            return [*map(int, file.read().split())]

    def _progress(self) -> Progress:
        """Return the part of the process's progress that must be read in the job.

        The rest is left to the copy, since each new object in the job brings a collection nearer.
        """
        made = loaded("torch._C._autograd", "_get_sequence_nr")
        return Progress(
            time.time(),
            time.monotonic() - self._began - self._paused,
            (),
            self.lines.lapses if self._events else self.pacing.snapshots,
            made() if made else 0,
            peak=peak_bytes("self") if IS_LINUX else 0,
            device_peaks=counters.device_peaks(),
            backward_passes=self._summits.backward_passes,
        )


def _blocks() -> dict[int, int]:
    """Return the sizes of the blocks on the GPUs, which a copy must not ask CUDA for."""
    return meter_of("torch").blocks() if gpus_in_use() else {}
