"""The three guards, strongest first, and putting a process under one."""

from __future__ import annotations

import multiprocessing.context
import os
import sys
import tempfile

from ..job import Experiment, Guard
from ..messages import Channel
from . import landlock, namespaces, native_writers, redirection, refusals


def strongest(job: Experiment) -> Guard:
    """Found by trying, since a container or a distribution may forbid any step."""
    enforced: tuple[Guard, ...] = ("namespaces", "landlock") if sys.platform == "linux" else ()
    return next((guard for guard in enforced if _works({**job, "guard": guard})), "python")


def _works(job: Experiment) -> bool:
    if trial := os.fork():
        return os.waitpid(trial, 0)[1] == 0
    try:
        enforce(job, Channel(job["messages"]))
        os._exit(0)
    finally:
        os._exit(1)


def enforce(job: Experiment, channel: Channel) -> None:
    """The operating system's part. The process must have no other thread yet."""
    if job["guard"] == "namespaces":
        written = [job["scratch"], job["working_folder"], *job["own_folders"]]
        namespaces.enter(job["scratch"], written, job["memory_bytes"], channel)
    elif job["guard"] == "landlock":
        landlock.restrict(job["scratch"], [job["working_folder"], *job["own_folders"]])


def prepare(job: Experiment) -> None:
    """Python's part, just before the user's code runs."""
    tempfile.tempdir = os.environ["TMPDIR"] = os.path.join(job["scratch"], "tmp")
    os.mkdir(tempfile.tempdir)
    os.chdir(job["working_folder"])
    sys.stdin = refusals.NoInput()
    if job["guard"] == "namespaces":
        return
    # Under Landlock too, so that a script which saves a checkpoint can go on.
    files = redirection.Redirection(job["scratch"])
    files.install()
    native_writers.redirect(files)
    refusals.refuse_changes_and_signals(files.is_free)
    if job["guard"] == "landlock":
        os.environ.setdefault("TRITON_CACHE_DIR", os.path.join(tempfile.tempdir, "triton"))
    else:
        files.enter(job["working_folder"])
        refusals.refuse_programs_and_the_network()
    _fork_all_workers()


def _fork_all_workers() -> None:
    """A spawned worker would start without Python's part of the guard. A forked one inherits it."""
    if sys.platform == "linux":
        contexts = multiprocessing.context._concrete_contexts  # type: ignore[attr-defined]
        contexts.update(dict.fromkeys(contexts, contexts["fork"]))
        multiprocessing.context._default_context._default_context = contexts["fork"]  # type: ignore[attr-defined]
