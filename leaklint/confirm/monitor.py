"""Tells of a command's leaks while it runs: as soon as one is clear, and whenever it is asked to."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from leaklint.confirm import unexplained
from leaklint.confirm.transcript import Transcript
from leaklint.findings import Unexplained
from leaklint.report.growth import growth_lines, holder_lines
from leaklint.report.streams import tell
from leaklint.runtime.messages import Message, Started, Survey, decoded

#: A leak is told of once it has been one for this long.
_CLEAR_SECONDS = 5.0
_READ_SECONDS = 1.0
_ASKING = getattr(signal, "SIGUSR1", None)


class Monitor:
    def __init__(self, folder: Path) -> None:
        self._folder, self.free_bytes = folder, free_bytes()
        #: For each process: how much of its file has been read, and its start and latest survey.
        self._read: dict[Path, int] = {}
        self._latest: dict[Path, dict[type, Message]] = {}
        #: When each was first seen to be a leak, with its size then, and those that have been told of.
        self._since: dict[object, tuple[float, int]] = {}
        self._told: dict[object, Unexplained] = {}
        self._next_read, self._is_asked = time.monotonic() + _READ_SECONDS, False
        self._handler: Any = None

    def __enter__(self) -> Monitor:
        if _ASKING and threading.current_thread() is threading.main_thread():
            self._handler = signal.signal(_ASKING, lambda *_: setattr(self, "_is_asked", True))
        return self

    def __exit__(self, *error: object) -> None:
        if _ASKING and self._handler is not None:
            signal.signal(_ASKING, self._handler)

    def poll(self) -> None:
        if not self._is_asked and time.monotonic() < self._next_read:
            return
        self._next_read, self.free_bytes = time.monotonic() + _READ_SECONDS, free_bytes()
        processes = self._processes()
        growth = unexplained.growing(processes, self.free_bytes)
        self._tell_changes({(entry.holder, entry.kind, entry.rank): entry for entry in growth})
        if self._is_asked:
            self._is_asked = False
            found = [line for entry in growth for line in growth_lines(entry)]
            held = holder_lines(unexplained.largest(processes))
            _tell_lines(
                ["so far:", *(found or ["Nothing keeps growing."]), "The most is held by:", *held]
            )

    def _processes(self) -> list[Transcript]:
        for path in self._folder.glob("*.messages"):
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                text = file.read().rpartition(b"\n")
            self._read[path] = self._read.get(path, 0) + len(text[0] + text[1])
            wanted = (
                m for m in decoded((text[0] + text[1]).decode()) if isinstance(m, Started | Survey)
            )
            self._latest.setdefault(path, {}).update((type(message), message) for message in wanted)
        return [Transcript([*latest.values()]) for latest in self._latest.values()]

    def _tell_changes(self, growing: dict[object, Unexplained]) -> None:
        now = time.monotonic()
        self._since = {key: self._since.get(key, (now, e.held_bytes)) for key, e in growing.items()}
        for key, entry in growing.items():
            since, held = self._since[key]
            if key not in self._told and now - since >= _CLEAR_SECONDS and entry.held_bytes > held:
                hint = (
                    [f"For a report at any time: kill -USR1 {os.getpid()}"]
                    if _ASKING and not self._told
                    else []
                )
                _tell_lines(["while the command runs:", *growth_lines(entry), *hint])
                self._told[key] = entry
        for key in [key for key in self._told if key not in growing]:
            holder = self._told.pop(key).holder
            tell(
                f"{f'`{holder}`' if holder else 'native memory'} has stopped growing, or was emptied"
            )


def _tell_lines(lines: list[str]) -> None:
    for line in lines:
        tell(line)


def free_bytes() -> int:
    """Of the machine, or of the container if that has less."""
    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):  # no such files, or "max"
        limit, used = (
            int(Path("/sys/fs/cgroup", f"memory.{n}").read_text()) for n in ("max", "current")
        )
        free = min(free, limit - used)
    return free
