"""How much memory some objects are, or the process holds, by the meter of each framework in use."""

from __future__ import annotations

import contextlib
import importlib
import operator
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

#: Each has a module of this name in `meters`, which is imported only once the framework is.
_FRAMEWORKS = ("torch", "tensorflow", "jax", "matplotlib")


class Amount(NamedTuple):
    bytes: int = 0
    #: What CUDA's allocator has given to those on a GPU, and would give to the others.
    cuda_bytes: int = 0
    #: The part of `cuda_bytes` that was read from the allocator.
    measured_bytes: int = 0
    tensors: int = 0
    nodes: int = 0
    objects: int = 0
    #: Each accelerator that has some of it, and how much.
    devices: Sequence[tuple[str, int]] = ()

    @property
    def size(self) -> int:
        """One figure that rises when any kind of thing piles up."""
        return self.bytes + self.nodes + self.objects

    @property
    def by_device(self) -> Counter[str]:
        return Counter(dict(self.devices))

    def plus(self, other: Amount) -> Amount:
        sums = map(operator.add, self[:-1], other[:-1])
        return Amount._make([*sums, listed(self.by_device + other.by_device)])

    def less(self, other: Amount) -> Amount:
        gains = (max(gain, 0) for gain in map(operator.sub, self[:-1], other[:-1]))
        return Amount._make([*gains, listed(self.by_device - other.by_device)])


def listed(by_device: Mapping[str, int]) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(item for item in by_device.items() if item[1]))


class Meter:
    """What one framework can say of its own memory."""

    def amount(self, things: list[Any]) -> Amount:
        """That of its arrays among these objects."""
        return Amount()

    def device_bytes(self) -> dict[str, int]:
        """What its allocator has given out on each accelerator that it has started to use."""
        return {}

    def free_bytes(self, device: str) -> int | None:
        """The room on one of those, counting what the allocator has in hand."""
        return None

    def limit(self, device: str, most: int) -> None:
        """Have the allocator refuse more, if it can."""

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
    return [meter_of(name) for name in _FRAMEWORKS if name in sys.modules]


def versions() -> str:
    loaded = (sys.modules[name] for name in _FRAMEWORKS if name in sys.modules)
    return ", ".join(f"{package.__name__} {package.__version__}" for package in loaded)


@cache
def meter_of(framework: str) -> Meter:
    found: Meter = importlib.import_module(f".meters.{framework}", __package__).METER
    return found


def amount_of(things: Iterable[Any]) -> Amount:
    given, total = list(things), Amount()
    for meter in meters():
        total = total.plus(meter.amount(given))
    return total


def free_device_bytes() -> list[tuple[str, int | None]]:
    """The room on each accelerator in use."""
    return [(name, meter.free_bytes(name)) for meter in meters() for name in meter.device_bytes()]


@contextlib.contextmanager
def sampling(reads_the_trace: bool = False) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for meter in meters():
            stack.enter_context(meter.sampling())
            if not reads_the_trace:
                stack.enter_context(meter.untraced())
        yield
