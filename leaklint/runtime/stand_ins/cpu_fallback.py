"""Lets code that asks for CUDA, or for MPS where that is hidden, run on the CPU."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any

import torch

_NO_OPS = """empty_cache init ipc_collect reset_max_memory_allocated reset_peak_memory_stats set_device
    synchronize""".split()
_ZEROS = """current_device max_memory_allocated max_memory_reserved memory_allocated
    memory_reserved""".split()
_TENSOR_TYPES = "Bool Byte Double Float Half Int Long".split()


def install(on_use: Callable[[str], None], hides_mps: bool) -> None:
    notify = functools.lru_cache(maxsize=None)(on_use)
    hidden = ("cuda", "mps") if hides_mps else ("cuda",)

    def on_cpu(value: Any) -> Any:
        kind = str(value).partition(":")[0] if isinstance(value, (str, torch.device)) else ""
        if kind in hidden:
            notify(kind.upper())
            return "cpu" if isinstance(value, str) else torch.device("cpu")
        return value

    class OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
            if name == "cuda":
                notify("CUDA")
            if name in ("cuda", "pin_memory"):
                return args[0]
            if "device" in kwargs:
                is_index = type(kwargs["device"]) is int
                kwargs["device"] = on_cpu("cuda" if is_index else kwargs["device"])
            kwargs.pop("pin_memory", None)
            if name in ("to", "_parse_to"):
                args = [on_cpu("cuda" if type(argument) is int else argument) for argument in args]
            return func(*args, **kwargs)

    def with_cpu_arguments(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*map(on_cpu, args), **{k: on_cpu(v) for k, v in kwargs.items()})

        return call

    OnCpu().__enter__()
    torch.set_default_device = with_cpu_arguments(torch.set_default_device)
    torch.load = with_cpu_arguments(torch.load)
    torch.serialization.register_package(
        0,
        lambda storage: None,
        lambda storage, place: storage if place.startswith(hidden) else None,
    )
    for name in _NO_OPS:
        setattr(torch.cuda, name, lambda *args, **kwargs: None)
    for name in _ZEROS:
        setattr(torch.cuda, name, lambda *args, **kwargs: 0)
    for name in _TENSOR_TYPES:
        setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
    torch.cuda.get_device_name = lambda *args: "CPU"
    torch.cuda.device = lambda *args: contextlib.nullcontext()
    torch.cuda.Event = _Event
    # A script that sets CUDA_VISIBLE_DEVICES would otherwise bring the GPUs back.
    torch.cuda.is_available, torch.cuda.device_count = lambda: False, lambda: 0
    if hides_mps and torch.backends.mps.is_available():
        # Dynamo refuses one function under two of torch's names.
        torch.backends.mps.is_available, torch.mps.is_available = lambda: False, lambda: False
        torch.mps.synchronize, torch.mps.empty_cache = lambda: None, lambda: None


class _Event:
    def __init__(self, *args: object, **kwargs: object) -> None:
        self._time = 0.0

    def record(self, *args: object) -> None:
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: _Event) -> float:
        return 1000 * (end._time - self._time)
