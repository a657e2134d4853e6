"""JAX's meter, which also serves Flax."""

from __future__ import annotations

import collections
import math
from typing import Any

import jax
from jax._src import xla_bridge

from ..meter import Amount, Meter, listed


class JaxMeter(Meter):
    def amount(self, things: list[Any]) -> Amount:
        known = {id(thing) for thing in things}
        arrays = [a for a in jax.live_arrays() if id(a) in known] if _devices() else []
        by_device: collections.Counter[str] = collections.Counter()
        for array in arrays:
            shard = math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize
            by_device.update({str(d): shard for d in array.devices() if d.platform != "cpu"})
        return Amount(sum(a.nbytes for a in arrays), tensors=len(arrays), devices=listed(by_device))

    def device_bytes(self) -> dict[str, int]:
        used = {name: stats.get("bytes_in_use", 0) for name, stats in _statistics().items()}
        return {name: size for name, size in used.items() if size}

    def free_bytes(self, device: str) -> int | None:
        stats = _statistics()[device]
        return stats["bytes_limit"] - stats["bytes_in_use"] if "bytes_limit" in stats else None

    def cached(self) -> int:
        clients = {device.client for device in _devices()}
        return sum(len(client.live_executables()) for client in clients)

    def note(self, result: Any) -> None:
        if _devices():  # a computation that is still running holds its buffers
            jax.block_until_ready([a for a in jax.tree_util.tree_leaves(result) if _is_concrete(a)])


def _devices() -> list[Any]:
    """TensorFlow imports JAX without using it, and asking for devices would start it."""
    return list(jax.local_devices()) if xla_bridge.backends_are_initialized() else []


def _statistics() -> dict[str, dict[str, int]]:
    return {str(d): d.memory_stats() or {} for d in _devices() if d.platform != "cpu"}


def _is_concrete(array: object) -> bool:
    return isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)


METER = JaxMeter()
