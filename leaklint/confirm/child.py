"""Starting the probe in the user's interpreter, and holding it to its limits."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from leaklint.errors import UsageError

LAUNCHER = Path(__file__).parent / "probe" / "launch.py"
_POLL_SECONDS = 0.02
MIB = 1024 * 1024
_DEFAULT_SECONDS = 30
_IMPORT_SECONDS = 180

Event = dict[str, Any]


class CannotRun(Exception):
    """No experiment can run in this interpreter. The message says what to do."""


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int

    @classmethod
    def of(cls, seconds: float | None, mebibytes: float | None, runs_at_once: int) -> Limits:
        default = psutil.virtual_memory().available // (runs_at_once + 1)
        return cls(
            seconds or _DEFAULT_SECONDS, default if mebibytes is None else int(mebibytes * MIB)
        )


class Interpreter:
    """One of the user's interpreters. Where forking is safe, it imports torch once for all jobs."""

    def __init__(self, python: Path, device: str, uses_torch: bool = True) -> None:
        self._python = python
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._environment = {
            **os.environ,
            "PYTHONDONTWRITEBYTECODE": "1",
            "MPLBACKEND": "Agg",
            "TORCHDYNAMO_DISABLE": "1",
            "OMP_NUM_THREADS": "1",
            **({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}),
        }
        self._server: subprocess.Popen[str] | None = None
        self._forks, self.device = False, "cpu"
        if not uses_torch:
            # The framework chooses its own device. Python's arenas would hide its objects.
            self._environment |= {"PYTHONMALLOC": "malloc", "TF_CPP_MIN_LOG_LEVEL": "3"}
            return
        self._server = self._start("serve", subprocess.PIPE)
        try:
            greeting = self._greeting(self._server)
            self.device = _chosen_device(device, greeting["cuda_devices"], python)
        except BaseException:
            _kill_tree(self._server.pid)
            self.close()
            raise
        self._forks = greeting["forks"]

    def close(self) -> None:
        self._closed.set()
        with self._lock, contextlib.suppress(OSError):
            if self._server:
                self._server.communicate()

    def run(self, job: dict[str, Any], limits: Limits) -> list[Event]:
        """The job's events. The last is its "end", made up here if the child could not send one."""
        with tempfile.TemporaryDirectory(prefix="leaklint-", ignore_cleanup_errors=True) as folder:
            log, job_file = Path(folder, "events"), Path(folder, "job")
            full = {**job, "events": str(log), "scratch": folder, "device": self.device}
            job_file.write_text(json.dumps(full), encoding="utf-8")
            log.touch()
            failure = self._run_within(limits, job_file)
            events = read_events(log)
        statuses = [event["status"] for event in events if event["event"] == "exit"]
        events = [event for event in events if event["event"] != "exit"]
        if not any(event["event"] == "end" for event in events):
            status = failure if isinstance(failure, int) else next(iter(statuses), None)
            reason = failure if isinstance(failure, str) else death(status)
            events.append(end_event(reason))
        return events

    def _run_within(self, limits: Limits, job_file: Path) -> str | int | None:
        """The limit that it broke, or else its exit status if that is known."""
        spawned = None if self._forks else self._start(str(job_file), subprocess.DEVNULL)
        pid = spawned.pid if spawned else self._fork(job_file)
        deadline = time.monotonic() + limits.seconds
        try:
            process = psutil.Process(pid)
            while spawned.poll() is None if spawned else process.is_running():
                if self._closed.wait(_POLL_SECONDS):
                    return "it was interrupted"
                if time.monotonic() > deadline:
                    return f"it was still running after {limits.seconds:g} s (--time-limit)"
                if resident_bytes(process) > limits.memory_bytes:
                    return f"it used over {limits.memory_bytes // MIB:,} MiB (--memory-limit)"
        except psutil.NoSuchProcess:
            pass
        finally:
            _kill_tree(pid)
            if spawned:
                spawned.wait()
        return spawned.returncode if spawned else None

    def _start(self, argument: str, stream: int) -> subprocess.Popen[str]:
        try:
            return subprocess.Popen(
                [self._python, "-B", LAUNCHER, argument],
                stdin=stream,
                stdout=stream,
                stderr=subprocess.DEVNULL,
                env=self._environment,
                text=True,
                start_new_session=True,
            )
        except OSError as error:
            raise CannotRun(f"{self._python} cannot be started: {error.strerror}") from error

    def _fork(self, job_file: Path) -> int:
        assert self._server and self._server.stdin and self._server.stdout
        with self._lock:
            try:
                print(json.dumps(str(job_file)), file=self._server.stdin, flush=True)
                return int(self._server.stdout.readline())
            except (OSError, ValueError) as error:
                raise CannotRun(f"the probe in {self._python} has died") from error

    def _greeting(self, server: subprocess.Popen[str]) -> dict[str, Any]:
        assert server.stdout
        timer = threading.Timer(_IMPORT_SECONDS, server.kill)
        timer.start()
        try:
            line = next((text for text in server.stdout if text.startswith('{"')), None)
        finally:
            timer.cancel()
        if line is None:
            raise CannotRun(
                f"{self._python} could not import torch and run the probe (Python 3.9+)"
            )
        greeting: dict[str, Any] = json.loads(line)
        if greeting.get("missing"):
            raise CannotRun(
                f"torch is not installed for {self._python}; run `pip install torch` there, "
                "or name an environment that has it with --python"
            )
        if "error" in greeting:
            raise CannotRun(f"torch fails to import in {self._python}: {greeting['error']}")
        return greeting


def end_event(failure: str | None) -> Event:
    is_full = failure is not None and ("--memory-limit" in failure or "SIGKILL" in failure)
    return {"event": "end", "failure": failure, "out_of_memory": is_full}


def read_events(log: Path) -> list[Event]:
    # What follows the last newline was cut off by a kill.
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]]


def _chosen_device(wanted: str, cuda_devices: int, python: Path) -> str:
    if wanted == "cpu" or (wanted == "auto" and not cuda_devices):
        return "cpu"
    index = int(wanted.partition(":")[2] or 0)
    if index >= cuda_devices:
        raise UsageError(f"--device {wanted}: torch in {python} sees {cuda_devices} CUDA devices")
    return f"cuda:{index}"


def resident_bytes(process: psutil.Process) -> int:
    """That of the largest process: forked ones share most of their pages."""
    sizes = [0]
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            sizes.append(member.memory_info().rss)
    return max(sizes)


def _kill_tree(leader: int) -> None:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(leader)
        for member in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.Error):
                member.kill()
    if hasattr(os, "killpg"):  # workers whose parent has gone are still in its group
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def death(status: int | None) -> str:
    if status is not None and status < 0:
        return f"it crashed with {signal.Signals(-status).name}"
    return "it exited abruptly" + (f" with status {status}" if status else "")
