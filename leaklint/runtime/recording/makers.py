"""Which lines make the tensors that stay.

Lines are traced, and the collector's young objects searched after each. A mode of torch's would be
simpler, but makes `torch.compile` recompile and iterations attention's fast path off.
"""

from __future__ import annotations

import collections
import gc
import os
import sys
import sysconfig
import time
import types
import weakref
from typing import Any

import torch

from ..heap import PROBE
from ..instrumentation import dynamo
from ..meter import amount_of
from . import census, chain

_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, PROBE, "<")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_MAX_SECONDS = 1.0


class Makers:
    def __init__(self) -> None:
        self._made: dict[int, tuple[weakref.ref[Any], str | None]] = {}
        #: The user's line that is running, and so makes whatever appears.
        self._line: str | None = None
        self._seconds = 0.0
        self._tracer: Any = None
        self._outer_tracer: Any = None

    def start(self) -> None:
        self._note_new_tensors()
        self._tracer, self._outer_tracer = dynamo.hidden(self._trace), sys.gettrace()
        frames = _users_frames(sys._getframe())
        for frame in frames:
            frame.f_trace = frame.f_trace or self._tracer
        self._line = _line_of(frames)
        sys.settrace(self._tracer)

    def stop(self) -> None:
        if self._tracer:
            sys.settrace(self._outer_tracer)
            for frame in _users_frames(sys._getframe()):
                if frame.f_trace is self._tracer:
                    frame.f_trace = None
            self._tracer = None

    def _trace(self, frame: types.FrameType, event: str, argument: object) -> Any:
        if not self._tracer or not _is_users(frame):
            return None
        started = time.monotonic()
        try:
            self._note_new_tensors()
            self._line = _line_of(_users_frames(frame.f_back if event == "return" else frame))
        except Exception:  # it would be raised in the user's line
            self.stop()
        self._seconds += time.monotonic() - started
        if self._seconds > _MAX_SECONDS:
            self.stop()
        return self._tracer

    def _note_new_tensors(self) -> None:
        for tensor in census.tensors_among(gc.get_objects(0) + gc.get_objects(1)):
            known = self._made.get(id(tensor))
            if known is None or known[0]() is not tensor:
                self._made[id(tensor)] = weakref.ref(tensor), self._line

    def survivor(self) -> tuple[str, list[str]] | None:
        """The line with the most to show for it that is still alive, and what holds that."""
        alive = collections.defaultdict(list)
        for reference, line in self._made.values():
            if line and reference() is not None:
                alive[line].append(reference)
        if not alive:
            return None
        sizes = {
            line: amount_of(census.with_graphs([r() for r in found])).size
            for line, found in alive.items()
        }
        # What is made on every iteration and stays has piled up; the last iteration's values have not.
        line = max(alive, key=lambda line: (len(alive[line]) > 1, sizes[line]))
        return line, chain.to_tensor(alive[line][0]())


def _is_users(frame: types.FrameType) -> bool:
    file = frame.f_code.co_filename
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    return not is_standard and not file.startswith(_NOT_THE_USERS)


def _users_frames(frame: types.FrameType | None) -> list[types.FrameType]:
    """Innermost first."""
    found = []
    while frame:
        found += [frame] if _is_users(frame) else []
        frame = frame.f_back
    return found


def _line_of(frames: list[types.FrameType]) -> str | None:
    return f"{frames[0].f_code.co_filename}:{frames[0].f_lineno}" if frames else None
