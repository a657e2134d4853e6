"""How much memory some objects are, or the process holds, by the meter of each framework in use."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

#: Each has a module of this name in `meters`, which is imported only once the framework is.
_FRAMEWORKS = ("torch", "tensorflow", "jax", "matplotlib")


class Amount(NamedTuple):
    bytes: int = 0
    #: What the allocator has given to those on CUDA, and would give to the others.
    cuda_bytes: int = 0
    #: The part of `cuda_bytes` that was read from the allocator.
    measured_bytes: int = 0
    tensors: int = 0
    nodes: int = 0
    objects: int = 0

    @property
    def size(self) -> int:
        """One figure that rises when any kind of thing piles up."""
        return self.bytes + self.nodes + self.objects

    def plus(self, other: Amount) -> Amount:
        return Amount(*(ours + theirs for ours, theirs in zip(self, other)))  # noqa: B905

    def less(self, other: Amount) -> Amount:
        return Amount(*(max(ours - theirs, 0) for ours, theirs in zip(self, other)))  # noqa: B905


class Meter:
    """What one framework can say of its own memory."""

    def amount(self, things: list[Any]) -> Amount:
        """That of its arrays among these objects."""
        return Amount()

    def device_bytes(self) -> int:
        """What its allocator has in use on accelerators, which the host's does not see."""
        return 0

    def free_device_bytes(self) -> int:
        return 0

    def cached(self) -> int:
        """How many traces, graph operations or figures it is keeping."""
        return 0

    def note(self, result: Any) -> None:
        """Told of what a watched expression gives."""

    def sampling(self) -> contextlib.AbstractContextManager[Any]:
        """Keeps the probe's own use of arrays from the user's modes and hooks."""
        return contextlib.nullcontext()

    def untraced(self) -> contextlib.AbstractContextManager[Any]:
        """Keeps it out of a trace that is being recorded."""
        return contextlib.nullcontext()


def meters() -> list[Meter]:
    return [_meter(name) for name in _FRAMEWORKS if name in sys.modules]


def versions() -> str:
    loaded = (sys.modules[name] for name in _FRAMEWORKS if name in sys.modules)
    return ", ".join(f"{package.__name__} {package.__version__}" for package in loaded)


@cache
def _meter(framework: str) -> Meter:
    found: Meter = importlib.import_module(f".meters.{framework}", __package__).METER
    return found


def amount_of(things: Iterable[Any]) -> Amount:
    listed, total = list(things), Amount()
    for meter in meters():
        total = total.plus(meter.amount(listed))
    return total


@contextlib.contextmanager
def sampling(reads_the_trace: bool = False) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for meter in meters():
            stack.enter_context(meter.sampling())
            if not reads_the_trace:
                stack.enter_context(meter.untraced())
        yield
