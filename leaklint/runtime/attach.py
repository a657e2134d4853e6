"""Attaches the probe to a Python process of the user's own command, which otherwise runs as it is."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import importlib.machinery
import json
import os
import signal
import sys
import time
import types
from typing import Any

from .endings import ended_by
from .instrumentation import dynamo
from .instrumentation.instrument import Instrumenter
from .instrumentation.rewriter import RECORDER
from .job import Job
from .messages import Channel, End, Started
from .recording import comparison
from .recording.recorder import Recorder
from .tracking import steps
from .tracking.overseer import Overseer


def attach(job_file: str) -> None:
    with open(job_file, encoding="utf-8") as file:
        job: Job = json.load(file)
    channel = _open_channel(job_file)
    recorder = Recorder(job, channel, "command")
    setattr(builtins, RECORDER, recorder)
    dynamo.install(recorder)
    instrumenter = Instrumenter(job, may_be_compiled=True, on_failure=recorder.fail)
    instrumenter.install()
    main = _Main(instrumenter, job["own_folders"])
    recorder.safely(_oversee, recorder, channel, job_file, job["own_folders"])
    if job["is_compared"]:
        comparison.install(channel)
    process = os.getpid()

    @atexit.register
    def finish() -> None:
        if os.getpid() == process:
            recorder.finish()
            if recorder.overseer:
                recorder.overseer.finish(getattr(sys, "last_value", None))
            recorder.safely(lambda: channel.send(main.ending()))
        if main.was_interrupted:
            _die_of_the_interrupt()


class _Main:
    """Python runs a script without importing it, but announces that it is about to."""

    def __init__(self, instrumenter: Instrumenter, own_folders: list[str]) -> None:
        self._own_folders = own_folders
        self._end, self.was_interrupted = End("finished"), False

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "cpython.run_file" and (code := instrumenter.code_of_script(arguments[0])):
                self._run_instead(code)

        audit.__cantrace__ = True  # type: ignore[attr-defined]
        sys.addaudithook(audit)
        dynamo.skip(audit)

    def ending(self) -> End:
        error = getattr(sys, "last_value", None) if self._end.is_complete else None
        return ended_by(error, self._own_folders) if error else self._end

    def _run_instead(self, code: types.CodeType) -> None:
        names, path = vars(sys.modules["__main__"]), code.co_filename
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        names.update(__file__=path, __cached__=None, __loader__=loader)
        try:
            exec(code, names)
        except SystemExit as error:
            self._end = ended_by(error, self._own_folders)
            raise
        except BaseException as error:
            self._end = ended_by(error, self._own_folders)
            self.was_interrupted = isinstance(error, KeyboardInterrupt)
            trace = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            vars(sys).update(last_type=type(error), last_value=error, last_traceback=trace)
            error.__traceback__ = trace
        else:
            sys.exit()
        sys.excepthook(*(vars(sys)[f"last_{part}"] for part in ("type", "value", "traceback")))
        sys.exit(1)


def _die_of_the_interrupt() -> None:
    """As Python does, so that the shell knows."""
    if os.name == "posix":
        sys.stdout.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)


def _open_channel(job_file: str, is_a_fork: bool = False) -> Channel:
    channel = Channel(os.path.join(os.path.dirname(job_file), f"{os.getpid()}.messages"))
    rank = os.environ.get("RANK", "")
    channel.send(
        Started(
            int(rank) if rank.isdigit() else None, os.getpid(), os.getppid(), time.time(), is_a_fork
        )
    )
    return channel


def _oversee(recorder: Recorder, channel: Channel, job_file: str, own_folders: list[str]) -> None:
    def begin(channel: Channel) -> None:
        recorder.overseer = overseer = Overseer(channel, own_folders)
        overseer.start_clock()

    def begin_in_fork() -> None:
        if recorder.overseer:
            recorder.overseer.stop()
            recorder.overseer = None
        with contextlib.suppress(OSError):  # a process that outlives the command finds no folder
            begin(_open_channel(job_file, is_a_fork=True))

    def step(kind: str) -> None:
        if recorder.overseer:
            recorder.overseer.step(kind, may_look=not recorder.is_in_a_long_loop)

    begin(channel)
    steps.install(step, recorder.safely)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: recorder.safely(begin_in_fork))
