"""torch's meter: how much memory tensors are, on their device and on CUDA."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..heap import check_support, is_node, is_tensor
from ..meter import Amount, Meter

#: The CUDA allocator rounds every request up to a multiple of this.
_BLOCK_BYTES = 512


class TorchMeter(Meter):
    def amount(self, things: list[Any]) -> Amount:
        return _amount_of(things)

    def device_bytes(self) -> int:
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        return sum(torch.cuda.memory_allocated(device) for device in devices)

    def free_device_bytes(self) -> int:
        """The room left on the fullest device in use, counting what the allocator has in hand."""
        cuda = torch.cuda
        used = [device for device in range(cuda.device_count()) if cuda.memory_allocated(device)]
        spare = (
            cuda.memory_reserved(d) - cuda.memory_allocated(d) + cuda.mem_get_info(d)[0]
            for d in used
        )
        return int(min(spare, default=0))

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        with torch._C.DisableTorchFunction():
            check_support()
            yield

    @contextlib.contextmanager
    def untraced(self) -> Iterator[None]:
        state = torch._C._get_tracing_state()
        if state:
            torch._C._set_tracing_state(None)
        try:
            yield
        finally:
            if state:
                torch._C._set_tracing_state(state)


METER = TorchMeter()


def _amount_of(things: Iterable[Any]) -> Amount:
    """Each storage counts once, and whole, however small the view of it."""
    storages: dict[int, tuple[int, int | None]] = {}
    nodes = 0
    for thing in things:
        if is_tensor(thing):
            for storage in storages_of(thing):
                address = storage.data_ptr() if storage.device.type == "cuda" else None
                storages[storage._cdata] = storage.nbytes(), address
        elif is_node(thing) or type(thing).__module__ == "torch.fx.node":
            nodes += 1
    on_cuda = [address for _, address in storages.values() if address]
    blocks = allocated_blocks(_snapshot()) if on_cuda else {}
    measured = sum(blocks.get(address, 0) for address in on_cuda)
    estimated = sum(rounded(size) for size, address in storages.values() if address not in blocks)
    sizes = [size for size, _ in storages.values() if size]
    return Amount(sum(sizes), measured + estimated, measured, len(sizes), nodes)


def rounded(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def allocated_blocks(segments: list[dict[str, Any]]) -> dict[int, int]:
    """The size of each block by its address. They add up to `torch.cuda.memory_allocated()`."""
    blocks = {}
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                blocks[address] = block["size"]
            address += block["size"]
    return blocks


def _snapshot() -> list[dict[str, Any]]:
    """The segments of every device."""
    try:
        return list(torch.cuda.memory_snapshot())
    except RuntimeError:  # the asynchronous allocator has none, which leaves the estimate
        return []


def storages_of(tensor: Any) -> Iterator[Any]:
    if tensor.layout == torch.sparse_coo:
        parts = [tensor._indices(), tensor._values()]
    elif tensor.layout == torch.strided:
        parts = [tensor]
    else:
        parts = [tensor.values()] if "sparse" in str(tensor.layout) else []
    for part in parts:
        try:
            storage = part.untyped_storage()
        except (RuntimeError, NotImplementedError):  # a wrapper, such as vmap's
            continue
        if storage.device.type != "meta":
            yield storage
