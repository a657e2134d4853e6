"""Tells which of the user's lines has just run, with whatever libraries it called."""

from __future__ import annotations

import sys
import threading
import time
import types
from collections.abc import Callable
from inspect import CO_OPTIMIZED
from typing import Any

from ..instrumentation import dynamo
from ..recording.chain import variables
from .ownership import Ownership

#: Told of the line, as "path:line", of the frame that is running now, and whether that is returning.
Listener = Callable[[str, types.FrameType, bool], None]


class LineTracer:
    """A mode of torch's would see less, make `torch.compile` recompile, and turn fast paths off."""

    def __init__(self, ownership: Ownership, listener: Listener, seconds: float) -> None:
        self._ownership, self._listener, self._seconds_left = ownership, listener, seconds
        self._tracer = dynamo.hidden(self._trace)
        #: For each thread that has joined: the line that is running, and the tracer that it had.
        self._lines: dict[int, str | None] = {}
        self._outer: dict[int, Any] = {}
        self.is_on = True

    def join(self) -> None:
        """Trace the calling thread too."""
        thread = threading.get_ident()
        if self.is_on and sys.gettrace() is not self._tracer:
            frames = self._users_frames(sys._getframe())
            for frame in frames:
                frame.f_trace = frame.f_trace or self._tracer
            self._lines[thread], self._outer[thread] = _line_of(frames), sys.gettrace()
            sys.settrace(self._tracer)

    def stop(self) -> None:
        """Other threads leave at their next event."""
        self.is_on = False
        self._leave()
        for frame in self._users_frames(sys._getframe()):
            if frame.f_code.co_flags & CO_OPTIMIZED:
                variables(frame)  # which drops the copy of them that tracing has made

    def leave_frame(self, frame: types.FrameType) -> None:
        """Trace no more of it, and drop the copy of its variables that tracing has made."""
        if frame.f_trace is self._tracer:
            frame.f_trace = None
            variables(frame)

    def _leave(self) -> None:
        # `settrace` runs audit hooks, which are traced, and so leads back here.
        if threading.get_ident() in self._outer and sys.gettrace() is self._tracer:
            sys.settrace(self._outer.pop(threading.get_ident()))
        for frame in self._users_frames(sys._getframe()):
            if frame.f_trace is self._tracer:
                frame.f_trace = None

    def _trace(self, frame: types.FrameType, event: str, argument: object) -> Any:
        if not self.is_on:
            # The copies must stay: Python is about to set a frame's variables from its own.
            self._leave()
            return None
        if not self._ownership.has(frame.f_code.co_filename):
            return None
        started, thread = time.perf_counter(), threading.get_ident()
        try:
            if line := self._lines.get(thread):
                self._listener(line, frame, event == "return")
            running = frame.f_back if event == "return" else frame
            self._lines[thread] = _line_of(self._users_frames(running, 1)) or line
        except Exception:  # it would be raised in the user's line
            self._seconds_left = 0
        self._seconds_left -= time.perf_counter() - started
        self.is_on &= self._seconds_left > 0
        return self._tracer

    def _users_frames(self, frame: types.FrameType | None, most: int = -1) -> list[types.FrameType]:
        """Innermost first."""
        found: list[types.FrameType] = []
        while frame and len(found) != most:
            found += [frame] if self._ownership.has(frame.f_code.co_filename) else []
            frame = frame.f_back
        return found


def _line_of(frames: list[types.FrameType]) -> str | None:
    return f"{frames[0].f_code.co_filename}:{frames[0].f_lineno}" if frames else None
