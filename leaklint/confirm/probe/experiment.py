"""Runs one job: a script, or a made-up snippet, under the guards and the recorder."""

from __future__ import annotations

import asyncio
import builtins
import gc
import importlib
import os
import sys
import tempfile
import traceback
import types
from typing import Any

from . import arguments, guard, notebook
from .events import Events
from .instrument import RECORDER, Instrumenter
from .meter import once_imported
from .overlay import Overlay
from .recorder import Recorder
from .snippet import NoSnippet, Snippet

_SNIPPET_FILE = "<snippet>"


def run(job: dict[str, Any]) -> None:
    events = Events(job["events"])

    def stop() -> None:
        if not job["runs_to_the_end"]:
            events.send("end", failure=None)
            os._exit(0)

    overlay = Overlay(job["scratch"], job["working_folders"])
    if any(finding["uses_torch"] for finding in job["findings"]):
        importlib.import_module("torch")
    once_imported("torch", lambda: _prepare_torch(job["device"], overlay, events))
    recorder = Recorder(job["findings"], events, stop)
    setattr(builtins, RECORDER, recorder)
    instrumenter = Instrumenter(job)
    instrumenter.install()
    _confine(job, overlay)
    importlib.import_module(".sampler", __package__)  # before the user's code can shadow anything
    sys.path[:0] = job["import_roots"]
    gc.freeze()  # torch's own objects would make every collection slow
    try:
        if job["script"]:
            arguments.guess_required(lambda words: events.send("guessed", words=words))
            _run_main(_script(job, instrumenter), job)
        else:
            _run_snippet(job, recorder, instrumenter, events)
    except BaseException as error:
        events.send("end", failure=_describe(error, job), out_of_memory=_is_out_of_memory(error))
    else:
        events.send("end", failure=None)


def _prepare_torch(device: str, overlay: Overlay, events: Events) -> None:
    import torch

    from . import cpu_fallback

    overlay.cover_torch()
    if device == "cpu":
        cpu_fallback.install(lambda: events.send("moved_to_cpu"))
        return
    torch.cuda.set_device(torch.device(device).index or 0)
    # The context, the generator and cuBLAS's workspace are allocated once, on first use.
    warm = torch.rand(8, 8, device=device)
    (warm @ warm).sum().item()


def _confine(job: dict[str, Any], overlay: Overlay) -> None:
    tempfile.tempdir = os.environ["TMPDIR"] = os.path.join(job["scratch"], "tmp")
    os.mkdir(tempfile.tempdir)
    overlay.install()
    guard.install(overlay.is_free)


def _script(job: dict[str, Any], instrumenter: Instrumenter) -> types.CodeType:
    if job["notebook"]:
        return notebook.compiled(job, instrumenter)
    with open(job["script"], "rb") as file:
        return instrumenter.compile(file.read(), job["script"])


def _run_main(code: types.CodeType, job: dict[str, Any]) -> None:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__, main.__package__ = code.co_filename, job["package"]
    sys.argv = [code.co_filename]
    awaited = eval(code, vars(main))
    if awaited is not None:  # a notebook may await at its top level
        asyncio.run(awaited)


def _run_snippet(
    job: dict[str, Any], recorder: Recorder, instrumenter: Instrumenter, events: Events
) -> None:
    sys.argv = [_SNIPPET_FILE]
    (finding,) = job["findings"]
    recorder.is_sampling, recorder.is_made_up = False, True
    if "snippet" in job["recipe"]:
        snippet = Snippet(*job["recipe"]["snippet"])
    else:
        from .synthetic import SnippetSearch

        snippet = SnippetSearch(job["recipe"], finding["kind"], job["device"], recorder).find()
    events.send("snippet", source=snippet.source, turn=snippet.turn)
    recorder.reset()
    recorder.is_sampling = True
    _run_main(instrumenter.compile(snippet.source.encode(), _SNIPPET_FILE), job)


def _describe(error: BaseException, job: dict[str, Any]) -> str | None:
    """Why the run ended early, or None if it simply finished."""
    if isinstance(error, NoSnippet):
        return str(error)
    here = os.path.dirname(__file__)
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if os.path.dirname(f.filename) != here
    ]
    own = [f for f in frames if f.filename.startswith(tuple(job["own_folders"]))] or frames
    where = f" at {os.path.basename(own[-1].filename)}:{own[-1].lineno}" if own else ""
    if isinstance(error, guard.ReadsInput):
        return f"it reads standard input{where}"
    if isinstance(error, SystemExit):
        if any(os.path.basename(frame.filename) == "argparse.py" for frame in frames):
            return f"it needs command-line arguments{where}"
        return f"it exited{where}" + (f" with {error.code!r}" if error.code else "")
    message = str(error).strip().partition("\n")[0][:200]
    return f"it raised {type(error).__name__}{where}: {message}"


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "out of memory" in str(error)
