"""Runs one job, or imports torch once and forks a process for each job that it is sent."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import signal
import sys
import warnings

from . import devices
from .guards import choice
from .job import read
from .messages import Channel, End, Exit

_PRELOADED = (
    "experiment recording.sampler recording.census stand_ins.synthetic meters.torch".split()
)


def main(arguments: list[str]) -> None:
    if arguments[0] == "find-guard":
        print(choice.strongest(read(arguments[1])))
        return
    if arguments[0] == "find-room":
        print(json.dumps(devices.free_on_each_gpu()))
        return
    if arguments[0] == "run":
        _run(arguments[1])
    # Whatever an import prints must not get into the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    greeting = _greeting()
    print(json.dumps(greeting), file=replies)
    if not greeting.get("forks"):
        return
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    running = []
    for line in sys.stdin:
        running.append(_supervise(json.loads(line)))
        print(running[-1], file=replies)
    # The input ends when leaklint does, however it died: nothing is left running.
    for group in running:
        with contextlib.suppress(OSError):
            if os.waitpid(group, os.WNOHANG) == (0, 0):
                os.killpg(group, signal.SIGKILL)
    os._exit(0)


def _greeting() -> dict[str, object]:
    try:
        import torch
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        return {"error": f"{type(error).__name__}: {error}", "missing": is_missing}
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    # CUDA does not survive a fork, and neither do macOS's system libraries.
    forks = sys.platform == "linux" and not gpus
    if forks:
        for module in _PRELOADED:
            importlib.import_module(f".{module}", __package__)
        with contextlib.suppress(Exception):
            importlib.import_module("torch._dynamo")  # every optimizer imports it, slowly
    return {"cuda_devices": gpus, "has_mps": torch.backends.mps.is_available(), "forks": forks}


def _supervise(job_file: str) -> int:
    """Fork a process group that runs the job, and that records how the job's process ended."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about threads, of which torch has started none yet
        if supervisor := os.fork():
            return supervisor
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        worker = os.fork()
    if not worker:
        _run(job_file)
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    Channel(read(job_file)["messages"]).send(Exit(status))
    os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _run(job_file: str) -> None:
    try:
        job = read(job_file)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        channel = Channel(job["messages"])
        try:
            from .experiment import run

            run(job, channel)
        except Exception as error:
            channel.send(End("not-started", f"the probe failed: {error!r}"))
    finally:
        os._exit(0)  # the user's exit handlers have no business after the experiment
