"""JAX's meter, which also serves Flax."""

from __future__ import annotations

from typing import Any

import jax
from jax._src import xla_bridge

from ..meter import Amount, Meter


class JaxMeter(Meter):
    def amount(self, things: list[Any]) -> Amount:
        known = {id(thing) for thing in things}
        sizes = (
            [array.nbytes for array in jax.live_arrays() if id(array) in known]
            if _devices()
            else []
        )
        return Amount(sum(sizes), tensors=len(sizes))

    def device_bytes(self) -> int:
        return sum((device.memory_stats() or {}).get("bytes_in_use", 0) for device in _devices())

    def cached(self) -> int:
        clients = {device.client for device in _devices()}
        return sum(len(client.live_executables()) for client in clients)

    def note(self, result: Any) -> None:
        if _devices():  # a computation that is still running holds its buffers
            jax.block_until_ready([a for a in jax.tree_util.tree_leaves(result) if _is_concrete(a)])


def _devices() -> list[Any]:
    """TensorFlow imports JAX without using it, and asking for devices would start it."""
    return list(jax.local_devices()) if xla_bridge.backends_are_initialized() else []


def _is_concrete(array: object) -> bool:
    return isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)


METER = JaxMeter()
