"""How much memory one object is, apart from what it refers to."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..devices import name_of
from ..heap import pixel_bytes

#: For the artists of one pair of axes, which are too many to walk in every snapshot.
_AXES_BYTES = 400_000
_INSTANCE_BYTES = 64
#: For a module's attributes and its empty tables.
MODULE_BYTES = 2_000
ATOMS = frozenset({int, float, bool, str, bytes, complex, type(None)})
_BUILTINS = (dict, list, tuple, set, frozenset, collections.deque, bytearray, str, bytes)


class Weight(NamedTuple):
    """`bytes` is the whole, of which the others are parts."""

    bytes: int = 0
    tensor_bytes: int = 0
    device_bytes: int = 0
    array_bytes: int = 0
    nodes: int = 0
    figures: int = 0
    modules: int = 0
    #: The length of the holder itself.
    entries: int = 0

    def less(self, other: Weight) -> Weight:
        return Weight(*(ours - theirs for ours, theirs in zip(self, other)))  # noqa: B905


def shallow_bytes(thing: Any) -> int:
    """Not `sys.getsizeof`, which would run the object's own `__sizeof__`."""
    kind = type(thing)
    for base in _BUILTINS:
        if issubclass(kind, base):
            return int(base.__sizeof__(thing))
    return int(kind.__basicsize__) + _INSTANCE_BYTES


def of_figure(figure: Any) -> Weight:
    width, height = figure.bbox.size
    return Weight(int(4 * width * height) + _AXES_BYTES * max(len(figure.axes), 1), figures=1)


def of_image(image: Any) -> Weight:
    size = pixel_bytes(image)
    return Weight(size, array_bytes=size)


def by_device(tensors: Iterable[Any]) -> dict[str, int]:
    """The bytes of these that each accelerator has."""
    found: collections.Counter[str] = collections.Counter()
    for storage in {s._cdata: s for tensor in tensors for s in _storages_of(tensor)}.values():
        if storage.device.type != "cpu":
            found[name_of(storage.device)] += storage.nbytes()
    return found


def _storages_of(tensor: Any) -> Iterator[Any]:
    from ..meters.torch import storages_of  # once there is a tensor, and so a torch

    return storages_of(tensor)


def storages(tensor: Any) -> Iterator[tuple[int, Weight]]:
    """Each with a number that is its own, and no object's `id`."""
    for storage in _storages_of(tensor):
        size = storage.nbytes()
        yield -storage._cdata, Weight(size, size, size * (storage.device.type != "cpu"))
