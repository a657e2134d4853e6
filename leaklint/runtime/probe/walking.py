"""Walks a job's heap, usually in a forked copy. Each copy takes up where the last one left off."""

from __future__ import annotations

import contextlib
import marshal
import os
import pickle
import time
import types
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..heap import Limits, running_frames
from ..messages import CopyEnded, Counters, Progress, Summit, SurveyFailed, append
from ..ownership import Ownership
from ..resident import peak_bytes
from ..tracking import summit
from ..tracking.surveyor import Memory, Surveyor
from .counters import with_small_objects
from .forking import is_running
from .libc import untouched_bytes
from .lines import Lines

#: The walk writes reference counts, so each page that it reads is copied.
_LIMITS = Limits(entries=8192, objects=300_000, later_entries=512, nodes=12_000)
_LARGE_BUFFER = 2**20


class Suspects(NamedTuple):
    """What a copy tells the job to look for, as `Surveyor` describes it, and the copy's own time."""

    containers: list[int]
    names: list[str]
    rising: list[str]
    seconds: float


@dataclass
class Walk:
    """All that the job has read for one snapshot."""

    #: The path of the process's files, without their endings.
    stem: str
    ownership: Ownership
    kind: str
    progress: Progress
    counters: Counters
    rooms: Sequence[tuple[str, int | None]]
    blocks: dict[int, int]
    lines: Lines
    #: The frames that an error has come through, which still have their variables.
    frames: Sequence[types.FrameType]

    def in_a_copy(self, earlier: Sequence[int]) -> None:
        """Take the survey in a forked copy, once the `earlier` copies have ended."""
        try:
            self.counters = with_small_objects(self.counters, f"{self.stem}.{os.getpid()}")
            while any(map(is_running, reversed(earlier))):
                time.sleep(0.003 * len(earlier))
            self._survey(is_a_copy=True)
        except Exception as error:
            append(f"{self.stem}.messages", SurveyFailed(repr(error)))
        append(f"{self.stem}.messages", CopyEnded(peak_bytes("self")))

    def in_the_job(self) -> None:
        self._survey(is_a_copy=False)

    def _survey(self, is_a_copy: bool) -> None:
        surveyor = Surveyor(self.ownership, self._memory(), _LIMITS, finds_orphans=is_a_copy)
        frames = [*self.frames, *running_frames(only_this_thread=not is_a_copy)]
        progress, makers = self.lines.added_to(self.progress), self.lines.makers.lines
        survey = surveyor.survey(self.kind, progress, self.counters, frames, makers, self.blocks)
        buffers = surveyor.snapshot.scale.buffers.items() if is_a_copy else ()
        large = [
            (at, size) for (device, at), size in buffers if size > _LARGE_BUFFER and not device
        ]
        untouched = sum(untouched_bytes(*buffer) for buffer in large)
        append(f"{self.stem}.messages", replace(survey, rooms=self.rooms, untouched=untouched))
        _replace(f"{self.stem}.memory", pickle.dumps(surveyor.memory))
        if is_a_copy:
            found = Suspects(surveyor.suspects, surveyor.names, surveyor.rising, time.thread_time())
            _replace(f"{self.stem}.suspects", marshal.dumps(tuple(found)))

    def _memory(self) -> Memory:
        with contextlib.suppress(FileNotFoundError), open(f"{self.stem}.memory", "rb") as file:
            found: Memory = pickle.load(file)
            return found
        return Memory()


def look_at(
    top: Summit,
    stem: str,
    frames: Sequence[types.FrameType],
    ownership: Ownership,
    blocks: dict[int, int],
) -> None:
    """Walk the heap, and send what is live at a peak. Unlike a survey, this passes nothing on."""
    top = replace(top, counters=with_small_objects(top.counters, f"{stem}.{os.getpid()}"))
    append(f"{stem}.messages", summit.described(top, frames, ownership, _LIMITS, blocks))
    append(f"{stem}.messages", CopyEnded(peak_bytes("self")))


def suspects(stem: str) -> Suspects | None:
    """Return what the last copy has left for the job, if that has not yet been read."""
    with contextlib.suppress(FileNotFoundError), open(f"{stem}.suspects", "rb") as file:
        found = Suspects(*marshal.load(file))
        os.unlink(file.name)
        return found
    return None


def _replace(path: str, data: bytes) -> None:
    with open(f"{path}.new", "wb") as file:
        file.write(data)
    os.replace(f"{path}.new", path)
