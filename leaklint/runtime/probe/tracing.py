"""Traces the user's code in bursts with `sys.settrace`, on Python 3.11.

Before 3.11 a trace function makes Python copy each frame's variables out and back in, which keeps
them alive and can undo another thread's writes. So those versions are not traced.
"""

from __future__ import annotations

import ctypes
import dis
import functools
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from typing import Any, TypeVar

from .. import dynamo, undoing
from ..budget import Budget
from ..heap import running_frames
from ..importing import once_imported
from .host import Host
from .lines import Lines

_PAUSES = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
#: After so many calls in a row into libraries, an import is stepped over, and after more, any call.
_CALLS_BETWEEN_CHECKS, _LONG_CALL = 256, 20_000
_CALL_SECONDS = 1.5e-6
#: Traced bytecode is up to a third slower, and a PyTorch job spends most of its time in C.
_SLOWDOWN = 0.04
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Tracing:
    def __init__(self, probe: Host) -> None:
        self.lines = Lines(probe, _SLOWDOWN)
        self._probe, self._is_users = probe, probe.ownership.known
        self._gettrace, self._settrace, self._tracer = (
            sys.gettrace,
            sys.settrace,
            _tracer_for(self),
        )
        self._calls, self._libraries = 0, Budget(0, 0.5)
        self._awaited: set[weakref.ref[Any]] = set()
        self._welcomed: set[str] = set()
        self._resizing: dict[object, bool] = {}
        self._waker, self._is_waking = _Waker(self), False
        self._api: Any = ctypes.PyDLL(None)

    def start(self) -> None:
        # Many scripts take a tracer for a debugger, and then use no workers.
        undoing.replace(sys, "gettrace", self._hiding(sys.gettrace))
        undoing.on_leaving(self._outlive_the_pending_call)
        once_imported(
            "torch._dynamo", lambda: self._probe.safely(dynamo.skip, self._tracer.__code__, True)
        )
        once_imported("threading", self._start_in_new_threads)
        self.resume()

    def stop(self) -> None:
        if self._gettrace() is self._tracer:
            self._settrace(None)

    def resume(self) -> None:
        """Trace the calling thread, if there is credit, and unless the job has a tracer of its own."""
        lines = self.lines
        if self._gettrace() is not None or not self._probe.is_on:
            return
        lines.settle(is_tracing=False)
        if lines.has_credit:
            frames = running_frames(only_this_thread=True)
            if any(self._resizes_in_place(frame.f_code) for frame in frames):
                return
            for frame in (f for f in frames if self._probe.ownership.has(f.f_code.co_filename)):
                # One that the job's own tracer has is left to it.
                if _is_traced_by_the_probe(frame) or not frame.f_trace:
                    frame.f_trace = _FrameTracer(self, frame.f_lasti).on_event
            self.follow_libraries(frames)
            lines.forget_the_present()
            self._calls = 0
            self._settrace(self._tracer)

    def follow_libraries(self, frames: Iterable[types.FrameType] = ()) -> None:
        """Trace the functions of libraries that are to be followed, and are already running."""
        if self.lines.following.is_on:
            for frame in frames or running_frames(only_this_thread=True):
                if not frame.f_trace and self.lines.following.wants(frame.f_code):
                    frame.f_trace = _FrameTracer(self, 0).on_library_event

    def tick(self) -> None:
        """Ask the main thread to resume tracing. A thread can only be traced by a call of its own."""
        if not self._is_waking:
            self._is_waking = True
            self._api.Py_AddPendingCall(self._api.PyObject_IsTrue, ctypes.py_object(self._waker))

    def lapse(self) -> None:
        self.lines.lapses += 1
        self._probe.keep_time(at_once=True)
        self.stop()

    def interrupted(self, frame: types.FrameType, error: BaseException) -> None:
        """Note that a signal handler has raised inside a trace function, which Python then removes."""
        if users := self.lines.users_frame(frame):
            self.lines.error(users, type(error))
        self.lapse()

    def _start_in_new_threads(self) -> None:
        threading = sys.modules["threading"]
        if (gettrace := threading.gettrace)() is None:
            threading.settrace(self._tracer)
        undoing.on_leaving(lambda: gettrace() is self._tracer and threading.settrace(None))
        undoing.replace(threading, "gettrace", self._hiding(gettrace))

    def _outlive_the_pending_call(self) -> None:
        """Keep the waker alive for good, if a call of it is still pending.

        Python's queue has no reference to the waker, and a blocked thread may call it much later.
        """
        if self._is_waking:
            self._api.Py_IncRef(ctypes.py_object(self._waker))

    def _hiding(self, gettrace: Any) -> Any:
        @functools.wraps(gettrace)
        def hiding() -> Any:
            return None if (found := gettrace()) is self._tracer else found

        return hiding

    def _on_call(self, frame: types.FrameType) -> Any:
        if not self._probe.is_on:
            self.stop()
            return None
        if "resize" in frame.f_code.co_names and self._resizes_in_place(frame.f_code):
            self.lines.lapses += 1
            self._step_over(frame)
            return None
        if self._is_users.get(frame.f_code.co_filename) is False:
            self._calls += 1
            if not self._calls % _CALLS_BETWEEN_CHECKS:
                self._probe.safely(self._step_over_if_long, frame)
            elif self.lines.following.is_on and self.lines.following.wants(frame.f_code):
                return _FrameTracer(self, 0).on_library_event
            return None
        if not self._probe.ownership.has(frame.f_code.co_filename):
            return None
        self._calls %= _CALLS_BETWEEN_CHECKS
        if not frame.f_code.co_flags & _PAUSES:
            self.lines.call(frame)
        return _FrameTracer(self, frame.f_lasti).on_event

    def _step_over_if_long(self, frame: types.FrameType | None) -> None:
        """Stop tracing until the library has returned to the user's code, where that can be told."""
        # What libraries do before the user's loops begin must not use up the credit for those.
        if self._libraries.has_time and not self.lines.has_seen_a_loop:
            self._libraries.spent += _CALLS_BETWEEN_CHECKS * _CALL_SECONDS
        else:
            self.lines.charge(_CALLS_BETWEEN_CHECKS * _CALL_SECONDS)
        outermost = importing = None
        while frame and not self._probe.ownership.has(frame.f_code.co_filename):
            importing = frame if frame.f_code.co_name == "_find_and_load" else importing
            outermost, frame = frame, frame.f_back
        locks = sys.modules["_frozen_importlib"]._module_locks
        lock = locks.get(importing.f_locals.get("name")) if importing else None
        self.lines.settle()
        if not self.lines.has_credit:
            if frame and outermost:
                self._welcome_on_return(outermost, f"{frame.f_code.co_filename}:{frame.f_lineno}")
            self.lapse()
        elif lock and lock():
            self._wait_for(lock())
        elif self._calls >= _LONG_CALL and frame and outermost:
            self.lines.lapses += bool(outermost.f_code.co_flags & _PAUSES)
            self._step_over(outermost)

    def _step_over(self, frame: types.FrameType) -> None:
        frame.f_trace = marker = _Marker()
        self._probe.keep_time(at_once=True)
        self._wait_for(marker)

    def _welcome_on_return(self, frame: types.FrameType, line: str) -> None:
        """Give tracing new credit when this library frame returns, once for each calling line.

        The first time that a line's call uses up the credit, the code after it is still new.
        """

        def on_freed(reference: weakref.ref[Any]) -> None:
            if self._gettrace() is None:
                self._welcomed.add(line)
                self.lines.welcome()
            self._on_freed(reference)

        if line not in self._welcomed:
            frame.f_trace = marker = _Marker()
            self._awaited.add(weakref.ref(marker, on_freed))

    def _resizes_in_place(self, code: types.CodeType) -> bool:
        """Return whether code calls a method `resize`, and discards the result.

        Tracing adds a reference to the object of a C method, and NumPy then refuses to resize it.
        """
        if "resize" not in code.co_names:
            return False
        key = code.co_filename, code.co_firstlineno, code.co_name
        if key not in self._resizing:
            steps = list(dis.get_instructions(code))
            starts = {_start_of(step) for step in steps if step.argval == "resize"}
            self._resizing[key] = any(
                call.opname == "CALL" and after.opname == "POP_TOP" and _start_of(call) in starts
                for call, after in zip(steps, steps[1:])  # noqa: B905, RUF007
            )
        return self._resizing[key]

    def _wait_for(self, thing: object) -> None:
        """Stop tracing until an object is freed: an import's lock, or what only a library's frame holds."""
        self._awaited.add(weakref.ref(thing, self._on_freed))
        self.stop()

    def _on_freed(self, reference: weakref.ref[Any]) -> None:
        self._awaited.discard(reference)
        self._probe.keep_time()
        self.resume()


def forget(frames: Iterable[types.FrameType]) -> None:
    """Take the probe's trace functions off frames that may run for as long as the job does."""
    for frame in frames:
        if _is_traced_by_the_probe(frame) or type(frame.f_trace) is _Marker:
            frame.f_trace = None


def _is_traced_by_the_probe(frame: types.FrameType) -> bool:
    return type(getattr(frame.f_trace, "__self__", None)) is _FrameTracer


def _uninterrupted(function: _Function) -> _Function:
    """Return the function, changed so that Python 3.11 handles no signal or pending call as it starts.

    The argument of its `RESUME` instruction decides that.
    """
    checked, unchecked = (bytes([dis.opmap.get("RESUME", 0), argument]) for argument in (0, 2))
    code = function.__code__
    if sys.version_info[:2] == (3, 11):
        function.__code__ = code.replace(co_code=code.co_code.replace(checked, unchecked, 1))
    return function


def _tracer_for(tracing: Tracing) -> Any:
    """Return the trace function. It passes over a frame that resumes in `yield from` or `await`.

    Python runs no signal handler there, so that what one raises reaches the innermost generator.
    """

    def tracer(frame: types.FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        is_delegating = code.co_flags & _PAUSES and code.co_code[frame.f_lasti + 1] > 1
        if is_delegating and "resize" not in code.co_names:
            return None
        try:
            return tracing._on_call(frame)
        except BaseException as error:
            tracing.interrupted(frame, error)
            raise

    return _uninterrupted(tracer)


def _start_of(instruction: Any) -> object:
    return instruction.positions.lineno, instruction.positions.col_offset


class _FrameTracer:
    """The trace function of one frame. A line that lies before the last one starts an iteration."""

    __slots__ = ("_offset", "_tracing")

    def __init__(self, tracing: Tracing, offset: int) -> None:
        self._tracing, self._offset = tracing, offset

    @_uninterrupted
    def on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        tracing, code = self._tracing, frame.f_code
        lines = tracing.lines
        try:
            if event == "line":
                offset, self._offset = self._offset, frame.f_lasti
                lines.line(code.co_filename, frame.f_lineno)
                if self._offset <= offset:
                    lines.turn(code, frame.f_lineno)
                tracing._calls %= _CALLS_BETWEEN_CHECKS
            elif event == "return":
                # A frame that outlives its call holds nothing of the probe's. One that awaits needs it.
                if not code.co_flags & _PAUSES:
                    frame.f_trace = None
                lines.leave(frame, not code.co_flags & _PAUSES)
            elif event == "exception":
                lines.error(frame, argument[0])
            if not (lines.has_credit and tracing._probe.is_on):
                tracing.lapse()
        except BaseException as error:
            tracing.interrupted(frame, error)
            raise

    @_uninterrupted
    def on_library_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        probe, following = self._tracing._probe, self._tracing.lines.following
        try:
            is_followed = probe.is_on and following.is_on
            if not is_followed or (event == "return" and not frame.f_code.co_flags & _PAUSES):
                frame.f_trace = None
            if is_followed and event in ("line", "return"):
                probe.safely(following.line if event == "line" else following.leave, frame)
        except BaseException as error:
            self._tracing.interrupted(frame, error)
            raise


class _Marker:
    @_uninterrupted
    def __call__(self, *event: object) -> None:
        pass


class _Waker:
    """Resumes tracing when its truth is tested.

    A pending call must be a C function, and `PyObject_IsTrue` is one that calls back into Python.
    """

    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing

    @_uninterrupted
    def __bool__(self) -> bool:
        # Python 3.11 loops for ever if a traced function starts within one pending call while
        # another waits. So nothing is called under a tracer, and the next is allowed last of all.
        tracing = self._tracing
        try:
            if tracing._gettrace() is None:
                tracing.resume()
        finally:
            tracing._is_waking = False
        return False
