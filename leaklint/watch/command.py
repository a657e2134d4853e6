"""Runs the user's command as it would run without leaklint, and watches it to its end."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from leaklint.errors import UsageError
from leaklint.runtime.job import WatchedJob
from leaklint.runtime.messages import End
from leaklint.watch import endings
from leaklint.watch.signals import Relay
from leaklint.watch.supervisor import LAUNCHER, Observation, Supervisor, prepare
from leaklint.watch.tree import Tree

#: How long a job that has broken a limit gets to stop.
_GRACE_SECONDS = 30
_STOPPING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")

# Python imports this as it starts. It then makes way for any sitecustomize of the user's.
_SITECUSTOMIZE = """\
import os, sys

here = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != here]
if sys.version_info >= (3, 9):
    try:
        with open({launcher!r}, "rb") as file:
            launcher = dict(__file__=file.name, __name__="launcher")
            exec(compile(file.read(), file.name, "exec"), launcher)
        launcher["attach"](os.path.join(here, "job"))
    except Exception:  # the supervisor then knows this process only from outside
        pass
    import importlib.machinery, importlib.util

    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])
"""


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    #: The code under these is the user's.
    folders: Sequence[Path]
    seconds: float | None = None
    mebibytes: float | None = None
    #: Whether its output must stay off standard output, where a program reads the report.
    is_output_moved: bool = False
    #: Whether it is to be compared with another run, as `Job` describes.
    is_compared: bool = False

    def run(
        self,
        on_news: Callable[[Observation], None],
        sources: dict[str, str] | None = None,
        on_start: Callable[[], None] | None = None,
    ) -> Observation:
        """Run the command to its end, however long that takes, and return what was seen of it.

        `sources` is run in place of some files, as `Job` describes.
        """
        job = WatchedJob(
            findings=[],
            own_folders=sorted(map(str, self.folders)),
            sources=sources or {},
            is_compared=self.is_compared,
            supervisor=os.getpid(),
            attached_to=None,
        )
        scratch = tempfile.TemporaryDirectory(prefix="leaklint-", ignore_cleanup_errors=True)
        with scratch as folder, Relay(self.arguments) as relay:
            free = prepare(Path(folder), job)
            Path(folder, "sitecustomize.py").write_text(
                _SITECUSTOMIZE.format(launcher=str(LAUNCHER)), encoding="utf-8"
            )
            tree, began = Tree(folder), time.time()
            started = self._start(folder, relay)
            relay.start()
            if on_start:
                on_start()
            seen = Observation(self.arguments, started.pid, began, tree, Path(folder))
            seen.limit_bytes = min(free, round((self.mebibytes or 0) * endings.MIB) or free)
            _Parent(self, started, relay, seen, on_news).wait()
        return seen

    def _start(self, folder: str, relay: Relay) -> subprocess.Popen[bytes]:
        environment = dict(os.environ)
        if self.is_compared:
            environment.setdefault("PYTHONHASHSEED", "0")
            # pytest's own loader would run a test file as it is on disk, and not as it is fixed.
            environment["PYTEST_ADDOPTS"] = f"--assert=plain {os.environ.get('PYTEST_ADDOPTS', '')}"
        paths = filter(None, (folder, environment.get("PYTHONPATH")))
        try:
            return subprocess.Popen(
                self.arguments,
                env={**environment, "PYTHONPATH": os.pathsep.join(paths)},
                stdout=sys.stderr if self.is_output_moved else None,
                close_fds=False,
                preexec_fn=relay.restore_the_mask if os.name == "posix" else None,
            )
        except OSError as error:
            raise UsageError(f"cannot run {self.arguments[0]}: {error.strerror}") from error


class _Parent(Supervisor):
    def __init__(
        self,
        command: Command,
        job: subprocess.Popen[bytes],
        relay: Relay,
        seen: Observation,
        on_news: Callable[[Observation], None],
    ) -> None:
        super().__init__(seen, on_news)
        self._command, self._job, self._relay = command, job, relay
        self._kill_at, self._is_stopped = float("inf"), False
        # The job began as a fork of this process, and the system counts that size as the job's.
        self._inherited = psutil.Process().memory_info().rss

    def wait(self) -> None:
        seen = self._seen
        while not self._has_ended():
            if self._is_stopped:  # perhaps since before leaklint's own signal came
                self._relay.stop_with_the_job()
            self._relay.forward(self._job.pid)
            self._safely(self._look)
            self._enforce_limits()
            self._relay.sleep(self._poll_seconds)
        names = map(endings.signal_name, self._relay.received)
        seen.stopped_by = next((name for name in names if name in _STOPPING), None)
        for survivor in seen.tree.running if seen.ending else ():  # it has broken a limit
            with contextlib.suppress(psutil.Error):
                survivor.kill()
        self._relay.received.clear()
        self._safely(lambda: self._wait_for_copies(lambda: signal.SIGINT in self._relay.received))
        self._has_ended()  # which reaps the copies
        seen.status, seen.is_over = self._job.returncode, True
        seen.ending = seen.ending or self._ending(seen.status)

    def _has_ended(self) -> bool:
        if not hasattr(os, "wait4"):
            return self._job.poll() is not None
        with contextlib.suppress(ChildProcessError):
            # The copies of the job's first process are children too, and so is the witness.
            while (found := os.wait4(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status, usage = found
                if pid != self._job.pid:
                    continue
                self._is_stopped = os.WIFSTOPPED(status)
                if not (self._is_stopped or os.WIFCONTINUED(status)):
                    self._job.returncode = os.waitstatus_to_exitcode(status)
                    peak = usage.ru_maxrss * 1024 * (sys.platform == "linux")
                    self._seen.peak_bytes = peak if peak > self._inherited else 0
        return self._job.returncode is not None

    def _enforce_limits(self) -> None:
        """Stop a job that is over its time or memory limit: as Ctrl-C would, and later by force.

        The first signal lets it clean up.
        """
        command, seen = self._command, self._seen
        if seen.ending is None:
            if command.seconds and time.time() - seen.began > command.seconds:
                seen.ending = endings.out_of_time(command.seconds)
            elif command.mebibytes and seen.tree.largest > command.mebibytes * endings.MIB:
                seen.ending = endings.out_of_memory(command.mebibytes)
            if seen.ending:
                # A job in the background of a script inherits a deafness to Ctrl-C.
                is_deaf = os.name != "posix" or self._relay.was_ignored(signal.SIGINT)
                os.kill(self._job.pid, signal.SIGTERM if is_deaf else signal.SIGINT)
                is_full = seen.ending.cause == "out-of-memory"
                self._kill_at = time.monotonic() + _GRACE_SECONDS / (6 if is_full else 1)
        elif time.monotonic() > self._kill_at:
            os.kill(self._job.pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _ending(self, status: int) -> End | None:
        if status in (-signal.SIGINT, 128 + signal.SIGINT):
            return endings.INTERRUPTED
        if status < 0 and self._seen.stopped_by:
            return End("interrupted", f"it was ended by {endings.signal_name(-status)}")
        if status < 0:
            return endings.death(status)
        # A shell reports a child that was killed in this way.
        cause = "out-of-memory" if status == 128 + 9 else "failed"
        return End(cause, f"it exited with status {status}") if status else None  # type: ignore[arg-type]
