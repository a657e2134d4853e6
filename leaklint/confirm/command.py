"""Running the user's own command with the probe attached to each of its Python processes."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from leaklint.confirm.child import (
    INTERRUPTED,
    LAUNCHER,
    MIB,
    death,
    out_of_memory,
    out_of_time,
    read_messages,
    resident_bytes,
)
from leaklint.confirm.monitor import Monitor
from leaklint.errors import UsageError
from leaklint.runtime.job import Job
from leaklint.runtime.messages import End, Message, Started

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 5
#: Listing its children reads every process of the machine.
_CENSUS_SECONDS = 1

# Python imports this as it starts. It then makes way for any sitecustomize of the user's.
_SITECUSTOMIZE = """\
import importlib.machinery, importlib.util, os, runpy, sys

here = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != here]
if sys.version_info >= (3, 9):
    try:
        runpy.run_path({launcher!r})["attach"](os.path.join(here, "job"))
    except OSError:  # a process that outlives the command finds no job
        pass
spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
if spec:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["sitecustomize"])
"""


@dataclass(frozen=True)
class Outcome:
    status: int
    #: How it ended, if not well.
    ending: End | None
    #: The messages of each of its processes.
    logs: list[list[Message]]
    #: The host's memory that was free shortly before its end.
    free_bytes: int | None


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    seconds: float | None
    mebibytes: float | None
    #: Whether its output must stay off standard output, where a program reads the report.
    is_output_moved: bool

    def run(self, job: Job) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="leaklint-") as folder:
            Path(folder, "job").write_text(json.dumps(job), encoding="utf-8")
            Path(folder, "sitecustomize.py").write_text(
                _SITECUSTOMIZE.format(launcher=str(LAUNCHER)), encoding="utf-8"
            )
            process = self._start(folder, job["is_compared"])
            with Monitor(Path(folder)) as monitor:
                ending = self._wait(process, monitor)
            logs = [read_messages(log) for log in sorted(Path(folder).glob("*.messages"))]
        status = process.returncode
        if status and not ending:
            ending = (
                death(status) if status < 0 else End("failed", f"it exited with status {status}")
            )
        ended = [[*log, _end_of(log, ending)] for log in logs if log]
        return Outcome(status, ending, ended, monitor.free_bytes)

    def _start(self, folder: str, is_compared: bool) -> subprocess.Popen[bytes]:
        inherited = {**({"PYTHONHASHSEED": "0"} if is_compared else {}), **os.environ}
        added = {
            "PYTHONPATH": os.pathsep.join(filter(None, (folder, inherited.get("PYTHONPATH")))),
            # pytest's own loader would keep the probe out of test files.
            "PYTEST_ADDOPTS": f"--assert=plain {inherited.get('PYTEST_ADDOPTS', '')}",
        }
        try:
            output = sys.stderr if self.is_output_moved else None
            return subprocess.Popen(self.arguments, env={**inherited, **added}, stdout=output)
        except OSError as error:
            raise UsageError(f"cannot run {self.arguments[0]}: {error.strerror}") from error

    def _wait(self, process: subprocess.Popen[bytes], monitor: Monitor) -> End | None:
        started, family, ending = time.monotonic(), _Family(process.pid), None
        try:
            while not ending and not _ends_within(process, _POLL_SECONDS):
                monitor.poll()
                family.update_if_due()
                ending = self._broken_limit(process.pid, time.monotonic() - started)
        except KeyboardInterrupt:
            ending = INTERRUPTED
            with contextlib.suppress(KeyboardInterrupt):
                _ends_within(process, 1)  # a terminal has told it too
        if ending or process.returncode:
            _stop(process, family)
        return ending

    def _broken_limit(self, process: int, seconds: float) -> End | None:
        if self.seconds and seconds > self.seconds:
            return out_of_time(self.seconds)
        with contextlib.suppress(psutil.Error):
            if self.mebibytes and resident_bytes(psutil.Process(process)) > self.mebibytes * MIB:
                return out_of_memory(self.mebibytes)
        return None


class _Family:
    """What a process has started, remembered since its death would hide them."""

    def __init__(self, process: int) -> None:
        self._process, self._next_update = process, 0.0
        self.members: set[psutil.Process] = set()

    def update_if_due(self) -> None:
        if time.monotonic() >= self._next_update:
            self.update()

    def update(self) -> None:
        self._next_update = time.monotonic() + _CENSUS_SECONDS
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(self._process).children(recursive=True)
            self.members = {member for member in self.members if member.is_running()} | {*children}


def _end_of(process: list[Message], of_the_command: End | None) -> End:
    """A process that finished may have done so because the command was being stopped."""
    own = next((message for message in process if isinstance(message, End)), None)
    if own and own.cause == "out-of-memory":
        return own
    # A fork leaves by `os._exit`, without a word. Its parent tells whether that was in order.
    return of_the_command or own or (End("finished") if _is_a_fork(process) else death(None))


def _is_a_fork(process: list[Message]) -> bool:
    return any(isinstance(message, Started) and message.is_a_fork for message in process)


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def _stop(process: subprocess.Popen[bytes], family: _Family) -> None:
    """As Ctrl-C would, so that it can clean up; then by force, with whatever it has started."""
    if process.poll() is None:
        family.update()
    with contextlib.suppress(KeyboardInterrupt):
        process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
        _ends_within(process, _GRACE_SECONDS)
    process.kill()
    process.wait()
    for member in family.members:
        with contextlib.suppress(psutil.Error):
            member.kill()
