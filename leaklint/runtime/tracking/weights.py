"""How much memory one object is, apart from what it refers to."""

from __future__ import annotations

import collections
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

#: On the host, for an autograd node with no saved tensors: 790 B was measured for a small graph's.
NODE_BYTES = 750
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


def loaded(module: str, name: str) -> Any:
    """A class, if its module has been imported; else one that nothing is an instance of."""
    return getattr(sys.modules.get(module), "__dict__", {}).get(name, ())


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
    size = image.width * image.height * len(image.getbands())
    return Weight(size, array_bytes=size)


def storages(tensor: Any) -> Iterator[tuple[int, Weight]]:
    """Each with a number that is its own, and no object's `id`."""
    from ..meters.torch import storages_of

    for storage in storages_of(tensor):
        size = storage.nbytes()
        yield -storage._cdata, Weight(size, size, size * (storage.device.type != "cpu"))
