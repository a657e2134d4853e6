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
from typing import Any

import psutil

from leaklint.confirm.child import (
    LAUNCHER,
    MIB,
    Event,
    death,
    end_event,
    read_events,
    resident_bytes,
)
from leaklint.errors import UsageError

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 5

# Python imports this as it starts. It then makes way for any sitecustomize of the user's.
_SITECUSTOMIZE = """\
import importlib.machinery, importlib.util, os, runpy, sys

here = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != here]
if sys.version_info >= (3, 9):
    runpy.run_path({launcher!r})["attach"](os.path.join(here, "job"))
spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
if spec:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["sitecustomize"])
"""


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    seconds: float | None
    mebibytes: float | None
    #: Whether its output must stay off standard output, where a program reads the report.
    is_output_moved: bool

    def run(self, job: dict[str, Any]) -> tuple[int, str | None, list[list[Event]]]:
        """Its exit status, how it ended if not well, and the events of each of its processes."""
        with tempfile.TemporaryDirectory(prefix="leaklint-") as folder:
            Path(folder, "job").write_text(json.dumps(job), encoding="utf-8")
            Path(folder, "sitecustomize.py").write_text(
                _SITECUSTOMIZE.format(launcher=str(LAUNCHER)), encoding="utf-8"
            )
            process = self._start(folder)
            ending = self._wait(process)
            logs = [read_events(log) for log in sorted(Path(folder).glob("*.events"))]
        status = process.returncode
        ending = ending or (
            None
            if not status
            else death(status)
            if status < 0
            else f"it exited with status {status}"
        )
        return status, ending, [[*events, end_event(ending)] for events in logs if events]

    def _start(self, folder: str) -> subprocess.Popen[bytes]:
        inherited = os.environ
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

    def _wait(self, process: subprocess.Popen[bytes]) -> str | None:
        started, family, ending = time.monotonic(), set[psutil.Process](), None
        try:
            while not ending and not _ends_within(process, _POLL_SECONDS):
                with contextlib.suppress(psutil.Error):
                    top = psutil.Process(process.pid)
                    family = {m for m in family if m.is_running()} | set(
                        top.children(recursive=True)
                    )
                    if self.mebibytes and resident_bytes(top) > self.mebibytes * MIB:
                        ending = f"it used over {self.mebibytes:,g} MiB (--memory-limit)"
                if self.seconds and time.monotonic() - started > self.seconds:
                    ending = f"it was stopped after {self.seconds:g} s (--time-limit)"
        except KeyboardInterrupt:
            ending = "it was interrupted"
            with contextlib.suppress(KeyboardInterrupt):
                _ends_within(process, 1)  # a terminal has told it too
        if ending or process.returncode:
            _stop(process, family)
        return ending


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def _stop(process: subprocess.Popen[bytes], family: set[psutil.Process]) -> None:
    """As Ctrl-C would, so that it can clean up; then by force, with whatever it has started."""
    with contextlib.suppress(psutil.Error):
        family |= (
            set(psutil.Process(process.pid).children(recursive=True))
            if process.poll() is None
            else set()
        )
    with contextlib.suppress(KeyboardInterrupt):
        process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
        _ends_within(process, _GRACE_SECONDS)
    process.kill()
    process.wait()
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
