"""Puts an experiment on its device as a good neighbour: only once it asks, and within a limit."""

from __future__ import annotations

import _thread
import contextlib
import functools
import os
import sys
import time

from .importing import once_imported
from .job import Experiment
from .messages import Channel, End, MovedToCpu, Renumbered
from .meter import Meter, meter_of

_VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_POLL_SECONDS = 0.05


def install(job: Experiment, channel: Channel) -> None:
    kind, _, index = job["device"].partition(":")
    if kind == "cuda":
        choose = functools.partial(_choose_gpu, int(index), _visibility(), channel)
        # torch calls it as the script starts CUDA, after any choice that the script makes ahead.
        once_imported("torch", lambda: sys.modules["torch"].cuda._lazy_call(choose))
    else:
        once_imported("torch", lambda: _fall_back_to_the_cpu(channel, hides_mps=kind == "cpu"))
    for framework in () if kind == "cpu" else ("torch", "tensorflow", "jax"):
        once_imported(framework, functools.partial(_start_limiting, framework, job, channel))


def _visibility() -> set[str]:
    return {f"{name}={os.environ[name]}" for name in _VISIBILITY if name in os.environ}


def _choose_gpu(index: int, visibility: set[str], channel: Channel) -> None:
    cuda = sys.modules["torch"].cuda
    if chosen := _visibility() - visibility:
        channel.send(Renumbered(" and ".join(sorted(chosen))))
    elif 0 < index < cuda.device_count():
        cuda.set_device(index)


def _fall_back_to_the_cpu(channel: Channel, hides_mps: bool) -> None:
    from .stand_ins import cpu_fallback

    cpu_fallback.install(lambda asked_for: channel.send(MovedToCpu(asked_for)), hides_mps)


def _start_limiting(framework: str, job: Experiment, channel: Channel) -> None:
    # Not one of `threading`'s, which the program could see, or wait for.
    _thread.start_new_thread(_Limiter(meter_of(framework), job, channel).run, ())


class _Limiter:
    """A device gets its limit once it is in use, since setting one would start using it."""

    def __init__(self, meter: Meter, job: Experiment, channel: Channel) -> None:
        self._meter, self._job, self._channel = meter, job, channel
        self._limits: dict[str, int] = {}

    def run(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with contextlib.suppress(Exception):  # the framework may be starting, or have failed to
                for device, used in self._meter.device_bytes().items():
                    self._check(device, used)

    def _check(self, device: str, used: int) -> None:
        if device not in self._limits:
            free = self._meter.free_bytes(device)
            default = self._job["memory_bytes"] if free is None else (used + free) // 2
            self._limits[device] = self._job["device_bytes"] or default
            self._meter.limit(device, self._limits[device])
        if used > self._limits[device]:  # not every allocator takes a limit
            text = f"it used over {self._limits[device] >> 20:,} MiB on {device} (--memory-limit)"
            self._channel.send(End("out-of-memory", text, is_device_full=True))
            os._exit(0)
