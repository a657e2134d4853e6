"""Attaches the probe to a Python process of the user's own command, which otherwise runs as it is."""

from __future__ import annotations

import atexit
import builtins
import json
import os
import runpy
import sys
from typing import Any

from .events import Events
from .instrument import RECORDER, Instrumenter
from .meter import once_imported
from .recorder import Recorder

#: Stands for a training loop that lies inside a framework.
OPTIMIZER_STEPS = "the optimizer's steps"


def attach(job_file: str) -> None:
    with open(job_file, encoding="utf-8") as file:
        job = json.load(file)
    events = Events(os.path.join(os.path.dirname(job_file), f"{os.getpid()}.events"))
    events.send("process", rank=os.environ.get("RANK"))
    recorder = Recorder(job["findings"], events, stop=None)
    setattr(builtins, RECORDER, recorder)
    instrumenter = Instrumenter(job)
    instrumenter.install()
    _instrument_main(instrumenter)
    once_imported("torch", lambda: _oversee(recorder, events))
    process = os.getpid()

    @atexit.register
    def finish() -> None:
        if recorder.sampler and os.getpid() == process:
            recorder.sampler.finish()


def _instrument_main(instrumenter: Instrumenter) -> None:
    """Python runs a script without importing it, but announces that it is about to."""

    def run_instead(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "cpython.run_file" and instrumenter.wants(path := arguments[0]):
            with open(path, "rb") as file:
                code = instrumenter.compile(file.read(), path)
            main = sys.modules["__main__"]
            main.__file__ = path
            exec(code, vars(main))
            sys.exit()

    run_instead.__cantrace__ = True  # type: ignore[attr-defined]
    sys.addaudithook(run_instead)

    # That is how a spawned process runs its parent's script.
    plain = runpy._get_code_from_file  # type: ignore[attr-defined]

    def code_from_file(*arguments: str) -> Any:
        result, path = plain(*arguments), arguments[-1]
        if not instrumenter.wants(path):
            return result
        with open(path, "rb") as file:
            code = instrumenter.compile(file.read(), path)
        return (code, path) if isinstance(result, tuple) else code

    runpy._get_code_from_file = code_from_file  # type: ignore[attr-defined]


def _oversee(recorder: Recorder, events: Events) -> None:
    from torch.optim.optimizer import register_optimizer_step_post_hook

    from .overseer import Overseer
    from .recorder import Pass

    overseer, steps = Overseer(events), Pass(OPTIMIZER_STEPS, 0, (), 0)
    recorder.on_turn, recorder.on_leave = overseer.on_turn, overseer.on_leave

    def on_step(*arguments: object) -> None:
        if not recorder.is_in_a_long_loop:
            overseer.on_turn(steps)

    register_optimizer_step_post_hook(on_step)
