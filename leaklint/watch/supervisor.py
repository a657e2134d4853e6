"""Gathers what is seen of a job, whether leaklint has started it or attached to it."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from leaklint.runtime.job import WatchedJob
from leaklint.runtime.messages import End
from leaklint.source.writing import write_atomically
from leaklint.watch import room
from leaklint.watch.copies import Copies
from leaklint.watch.process import Process
from leaklint.watch.tree import Tree

LAUNCHER = Path(__file__).parent.parent / "runtime" / "launch.py"
#: A young process is read often, since it may not live long.
_SHORTEST_POLL, _LONGEST_POLL, _POLLS_IN_A_LIFE = 0.015, 0.1, 40
#: How long the copies get once the watch has ended.
_LAST_WALKS_SECONDS = 60
#: The copies are ended before the kernel would have to choose what to end.
_LEAST_ROOM = 2**27


@dataclass
class Observation:
    """All that has been seen of a command so far."""

    arguments: Sequence[str]
    #: The id of its first process, and when that was started, by the wall clock.
    root: int
    began: float
    tree: Tree
    #: A folder that lasts while it runs.
    folder: Path
    processes: dict[Path, Process] = field(default_factory=dict)
    #: None while it runs, and negative for a signal.
    status: int | None = None
    #: How it ended, if not well, and the signal that asked it to stop, if one did.
    ending: End | None = None
    stopped_by: str | None = None
    #: The host's memory that was free shortly before its end.
    free_bytes: int = 0
    #: The most that it can take on the host: what was free at its start, or its own limit.
    limit_bytes: int = 0
    #: The highest resident size of any of its processes, by the system's account at its end, or 0.
    peak_bytes: int = 0
    #: What went wrong in the supervisor itself.
    failure: str | None = None
    #: Whether the watch has ended. A job that leaklint has attached to may go on, and has no status.
    is_over: bool = False
    #: The processes that the probe was to enter and has not, by their ids, each with the reason.
    refusals: dict[int, str] = field(default_factory=dict)
    #: How many processes have been forgotten.
    forgotten: int = 0

    def forget(self, process: Process) -> None:
        """Drop all that is known of a process that has ended, and its files."""
        for file in self.folder.glob(f"{process.file.stem}.*"):
            file.unlink(missing_ok=True)
        del self.processes[process.file]
        self.tree.forget(process.started.process)
        self.forgotten += 1


def prepare(folder: Path, job: WatchedJob) -> int:
    """Write what the probe reads as it starts, and return the free memory."""
    free = room.free_bytes(process=job["attached_to"])
    (folder / "job").write_text(json.dumps(job), encoding="utf-8")
    (folder / "state").write_text(f"{free} 0")
    return free


class Supervisor:
    #: The process whose cgroup limits the job, if that is not leaklint's own.
    _cgroup_of: int | None = None

    def __init__(self, seen: Observation, on_news: Callable[[Observation], None]) -> None:
        self._seen, self._on_news, self._copies = seen, on_news, Copies()
        self._next_room = 0.0

    @property
    def _poll_seconds(self) -> float:
        age = time.time() - self._seen.tree.newest
        return min(max(age / _POLLS_IN_A_LIFE, _SHORTEST_POLL), _LONGEST_POLL)

    def _safely(self, action: Callable[[], None]) -> None:
        """Call `action` and note any failure, so that leaklint goes on waiting and passing signals on."""
        try:
            action()
        except Exception as error:
            self._seen.failure = self._seen.failure or repr(error)

    def _look(self) -> None:
        seen = self._seen
        self._read_messages()
        live = [process for process in seen.processes.values() if process.end is None]
        copied = {p.started.process for p in seen.processes.values() if self._copies.are_running(p)}
        seen.tree.read({seen.root, *(process.started.process for process in live)}, copied)
        if time.monotonic() > self._next_room:
            self._next_room = time.monotonic() + 0.25
            seen.free_bytes = room.free_bytes(process=self._cgroup_of)
            surveyed = sum(bool(process.surveys_begun) for process in seen.processes.values())
            write_atomically(
                seen.folder / "state", b"%d %d" % (seen.free_bytes, surveyed + seen.forgotten)
            )
            for process in seen.processes.values() if seen.free_bytes < _LEAST_ROOM else ():
                self._copies.end_all(process)
        self._on_news(seen)

    def _read_messages(self) -> None:
        processes = self._seen.processes
        for file in self._seen.folder.glob("*.messages"):
            process = processes.get(file) or processes.setdefault(file, Process(file))
            process.read()
            self._copies.end_if_hung(process)

    def _wait_for_copies(self, is_interrupted: Callable[[], bool]) -> None:
        processes, deadline = self._seen.processes.values(), time.monotonic() + _LAST_WALKS_SECONDS
        self._read_messages()
        while any(map(self._copies.are_running, processes)) and time.monotonic() < deadline:
            if is_interrupted():
                break
            time.sleep(0.005)
            self._read_messages()
        for process in processes:
            self._copies.end_all(process)
        self._read_messages()
