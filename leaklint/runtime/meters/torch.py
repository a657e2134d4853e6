"""torch's meter: how much memory tensors are, on their device and on CUDA."""

from __future__ import annotations

import collections
import contextlib
import gc
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..devices import gpu_name, gpus_in_use, name_of
from ..heap import check_support, is_node, is_tensor
from ..meter import Amount, Meter, listed

#: The CUDA allocator rounds every request up to a multiple of this.
_BLOCK_BYTES = 512
_MPS = "mps:0"


class TorchMeter(Meter):
    def amount(self, things: list[Any]) -> Amount:
        return _amount_of(things)

    def device_bytes(self) -> dict[str, int]:
        if torch.backends.mps.is_available() and (used := torch.mps.current_allocated_memory()):
            return {_MPS: used}
        return {gpu_name(index): torch.cuda.memory_allocated(index) for index in gpus_in_use()}

    def free_bytes(self, device: str) -> int | None:
        if device == _MPS:
            most = getattr(torch.mps, "recommended_max_memory", None)
            return int(most() - torch.mps.current_allocated_memory()) if most else None
        cuda, index = torch.cuda, _index_of(device)
        in_hand = cuda.memory_reserved(index) - cuda.memory_allocated(index)
        return int(in_hand + cuda.mem_get_info(index)[0])

    def limit(self, device: str, most: int) -> None:
        if device != _MPS:
            cuda, index = torch.cuda, _index_of(device)
            own = getattr(cuda, "get_per_process_memory_fraction", lambda _: 1.0)(index)
            share = most / cuda.mem_get_info(index)[1]
            cuda.set_per_process_memory_fraction(min(share, own), index)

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


def _index_of(device: str) -> int:
    return int(device.partition(":")[2])


def _amount_of(things: Iterable[Any]) -> Amount:
    """Each storage counts once, and whole, however small the view of it."""
    storages: dict[int, Any] = {}
    nodes = 0
    for thing in things:
        if is_tensor(thing):
            storages.update((s._cdata, s) for s in storages_of(thing) if s.nbytes())
        elif is_node(thing) or type(thing).__module__ == "torch.fx.node":
            nodes += 1
    on_gpu = [storage for storage in storages.values() if storage.device.type == "cuda"]
    blocks = allocated_blocks(_snapshot()) if on_gpu else {}
    measured = {s._cdata: blocks[s.data_ptr()] for s in on_gpu if s.data_ptr() in blocks}
    on_cuda = {key: measured.get(key, rounded(s.nbytes())) for key, s in storages.items()}
    by_device: collections.Counter[str] = collections.Counter()
    for key, storage in storages.items():
        if (device := storage.device).type != "cpu":
            by_device[name_of(device)] += (
                on_cuda[key] if device.type == "cuda" else storage.nbytes()
            )
    return Amount(
        bytes=sum(storage.nbytes() for storage in storages.values()),
        cuda_bytes=sum(on_cuda.values()),
        measured_bytes=sum(measured.values()),
        tensors=len(storages),
        nodes=nodes,
        devices=listed(by_device),
    )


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
    for part in _parts_of(tensor):
        try:
            storage = part.untyped_storage()
            kind = storage.device.type
            # A wrapper's storage has a size, and no memory: its address is null, or raises.
            is_plain = kind == "cpu" and not _dispatches(part)
            if is_plain or (kind != "meta" and storage.data_ptr()):
                yield storage
        except (RuntimeError, NotImplementedError):
            continue


def _parts_of(tensor: Any) -> list[Any]:
    if _dispatches(tensor):
        return _with_inner_tensors(tensor)
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    return [tensor.values() if "sparse" in str(tensor.layout) else tensor]


def _dispatches(tensor: Any) -> bool:
    """Whether it is of a subclass that may wrap other tensors, as a DTensor does."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _with_inner_tensors(wrapper: Any) -> list[Any]:
    """Found by their references, since `__tensor_flatten__` is optional, and is the user's code."""
    found, seen = [wrapper], {id(wrapper)}
    for outer in found:
        if type(outer) in (dict, list, tuple) or (is_tensor(outer) and _dispatches(outer)):
            inner = {id(o): o for o in gc.get_referents(outer) if id(o) not in seen}
            found += inner.values()
            seen.update(inner)
    return list(filter(is_tensor, found))
