"""Simulated accelerators: CPU storages that carry a device's name. They prove nothing about CUDA.

What is modelled is what leaklint's logic meets: a late start, visibility, a context for each device
that is touched, a limit, blocks of 512 bytes, the asynchronous allocator, and graph capture.
"""

import contextlib
import gc
import itertools
import os
import threading
from typing import NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

KIND = os.environ.get("SIMULATED_KIND", "cuda")
TYPE = "mps" if KIND == "mps" else "cuda"
FREE = [int(mebibytes) << 20 for mebibytes in os.environ["SIMULATED_GPUS"].split(",")]
TOTAL = 80 << 30
CPU = torch.device("cpu")
#: These take tensors of several devices.
MIXING = "__set__ __getitem__ __setitem__ copy_ backward grad _has_compatible_shallow_copy_type"
real_device = torch.UntypedStorage.device


class Block(NamedTuple):
    index: int
    address: int
    size: int
    storage: StorageWeakRef


class Driver:
    def __init__(self):
        #: Once it has started: the machine's number for each visible device, and the process.
        self.numbers, self.process = None, None
        self.queued, self.contexts, self.current = [], set(), 0
        self.blocks, self.reserved, self.fractions = {}, {}, {}
        self.capturer, self.spoilers = None, []

    def visible(self):
        names = ["HIP_VISIBLE_DEVICES"] * (KIND == "rocm") + ["CUDA_VISIBLE_DEVICES"]
        chosen = next((os.environ[name] for name in names if name in os.environ), None)
        if self.numbers is not None or chosen is None or KIND == "mps":
            return self.numbers or list(range(len(FREE)))
        return [int(word) for word in itertools.takewhile(str.isdigit, chosen.split(","))]

    def start(self):
        if self.process not in (None, os.getpid()):
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        if self.process is None:
            if not self.visible():
                raise RuntimeError("No CUDA GPUs are available")
            self.numbers, self.process = self.visible(), os.getpid()
            for call in self.queued:
                call()

    def when_started(self, call):
        call() if self.process else self.queued.append(call)

    def index(self, device):
        index = device if isinstance(device, int | None) else torch.device(device).index
        return self.current if index is None else index

    def touch(self, device):
        self.start()
        index = self.index(device)
        if not FREE[self.numbers[index]]:
            raise RuntimeError("CUDA error: out of memory")
        self.contexts.add(index)
        return index

    def set_device(self, device):
        self.current = self.touch(device)

    def set_fraction(self, fraction, device=None):
        self.fractions[self.touch(device)] = fraction

    def live(self):
        for key, block in self.blocks.copy().items():
            if block.storage.expired():
                self.blocks.pop(key, None)
        return list(self.blocks.values())

    def allocated(self, device=None):
        index = self.index(device)
        return sum(block.size for block in self.live() if block.index == index)

    def room(self, device=None):
        index = self.touch(device)
        self.spoil("mem_get_info")
        return FREE[self.numbers[index]] - self.reserved.get(index, 0), TOTAL

    def allocate(self, storage, index):
        size = storage.nbytes() if KIND == "mps" else -(-storage.nbytes() // 512) * 512
        used = self.allocated(index) + size
        if used > min(FREE[self.numbers[index]], self.fractions.get(index, 1) * TOTAL):
            raise torch.cuda.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} B")
        self.reserved[index] = max(self.reserved.get(index, 0), used)
        self.blocks[storage._cdata] = Block(
            index, storage.data_ptr(), size, StorageWeakRef(storage)
        )

    def snapshot(self):
        if "cudaMallocAsync" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""):
            raise RuntimeError("Calling snapshot with backend:cudaMallocAsync is not meaningful.")
        return [
            {
                "address": block.address,
                "blocks": [{"size": block.size, "state": "active_allocated"}],
            }
            for block in self.live()
        ]

    def is_capturing(self):
        return self.capturer == threading.get_ident()

    def spoil(self, cause):
        self.spoilers += [cause] * self.is_capturing()

    @contextlib.contextmanager
    def capture(self, graph):
        """The body runs, as it would not on a GPU, and a replay does nothing."""
        gc.collect()
        self.capturer = threading.get_ident()
        yield
        self.capturer = None
        if self.spoilers:
            raise RuntimeError(f"the capture was invalidated by {self.spoilers[0]}")


driver = Driver()
#: The device that this thread's current operation puts its new tensors on.
target = threading.local()


def device_of(storage):
    block = driver.blocks.get(storage._cdata)
    return torch.device(TYPE, block.index) if block else real_device.__get__(storage)


def storages_in(things):
    tensors = (t for t in tree_flatten(things)[0] if type(t) in (torch.Tensor, torch.nn.Parameter))
    with torch._C.DisableTorchFunction():
        return [(t.untyped_storage(), t.dim()) for t in tensors if t.layout == torch.strided]


def first_accelerator(devices):
    return next((device for device in devices if device.type == TYPE), CPU)


def named(value):
    device = torch.device(TYPE, value) if type(value) is int else torch.device(value)
    return torch.device(TYPE, driver.touch(device)) if device.type == TYPE else device


def run_on(device, function, /, *args, **kwargs):
    outer, target.device = getattr(target, "device", None), device
    try:
        return function(*args, **kwargs)
    finally:
        target.device = outer


def moved(name, tensor, /, *args, **kwargs):
    values, here = [*args, *kwargs.values()], device_of(tensor.untyped_storage())
    likes = [value for value in values if isinstance(value, torch.Tensor)]
    places = [value for value in values if type(value) in (str, int, torch.device)]
    places += [device_of(like.untyped_storage()) for like in likes]
    device = named(next(iter(places), here if name == "to" else name))
    dtypes = [v for v in values if isinstance(v, torch.dtype)] + [like.dtype for like in likes]
    if device.type == "meta":
        return tensor.to(device)
    return run_on(device, tensor.to, next(iter(dtypes), tensor.dtype), copy=device != here)


class Placing(TorchFunctionMode):
    """Decides where each operation that Python calls is run."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        storages = storages_in((args, kwargs))
        devices = {device_of(s) for s, dimensions in storages if dimensions or device_of(s) != CPU}
        device = first_accelerator(devices)
        if name == "__get__" and device != CPU:
            answers = {"device": device, "is_cuda": TYPE == "cuda", "is_cpu": False}
            if (asked := getattr(function.__self__, "__name__", "")) in answers:
                return answers[asked]
        if name == "__repr__":  # the real one takes the modes off their stack
            return f"tensor({args[0].tolist()}, device='{device}')"
        if name in ("to", "cuda", "cpu") and storages:
            return moved(name, *args, **kwargs)
        if kwargs.get("device") is not None and name != "_parse_to":
            device = named(kwargs["device"])
            kwargs["device"] = CPU if device.type == TYPE else device
        elif len(devices) > 1 and name not in MIXING.split():
            raise RuntimeError(
                f"Expected all tensors to be on the same device, in {name}: {devices}"
            )
        return run_on(device, function, *args, **kwargs)


class Allocating(TorchDispatchMode):
    """Also sees the tensors that C++ makes: gradients, and what autograd saves."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which would import it

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            result = operator(*args, **(kwargs or {}))
        inputs = [storage for storage, _ in storages_in((args, kwargs))]
        # TorchScript's operations come straight here.
        device = getattr(target, "device", None) or first_accelerator(map(device_of, inputs))
        if device.type == TYPE:
            is_new = operator is torch.ops.aten.lift_fresh.default
            given = set() if is_new else {storage._cdata for storage in inputs}
            for storage, _ in storages_in(result):
                if storage._cdata not in given and storage._cdata not in driver.blocks:
                    driver.allocate(storage, device.index)
        return result


class Graph:
    def replay(self):
        pass


def install():
    torch.simulated_driver = driver
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # it would compile the simulation
    torch.UntypedStorage.device = property(device_of)
    Placing().__enter__()
    Allocating().__enter__()
    if KIND == "mps":
        torch.backends.mps.is_available, torch.mps.is_available = lambda: True, lambda: True
        torch.mps.current_allocated_memory = driver.allocated
        torch.mps.recommended_max_memory = lambda: FREE[0]
        return
    torch.version.hip = "7.0" if KIND == "rocm" else None
    vars(torch.cuda).update(
        is_available=lambda: bool(driver.visible()),
        device_count=lambda: len(driver.visible()),
        is_initialized=lambda: driver.process == os.getpid(),
        init=driver.start,
        _lazy_call=driver.when_started,
        set_device=driver.set_device,
        current_device=lambda: driver.current,
        get_device_name=lambda device=None: "a simulated GPU",
        memory_allocated=driver.allocated,
        memory_reserved=lambda device=None: driver.reserved.get(driver.index(device), 0),
        mem_get_info=driver.room,
        memory_snapshot=driver.snapshot,
        set_per_process_memory_fraction=driver.set_fraction,
        get_per_process_memory_fraction=lambda device: driver.fractions.get(device, 1.0),
        is_current_stream_capturing=driver.is_capturing,
        CUDAGraph=Graph,
        graph=driver.capture,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        **{
            name: lambda *args: None for name in ("synchronize", "manual_seed_all", "set_rng_state")
        },
    )
    gc.callbacks.append(lambda _, info: info["generation"] == 2 and driver.spoil("a collection"))
    cast = torch.autocast.__init__
    torch.autocast.__init__ = lambda self, device_type, *a, **k: cast(self, "cpu", *a, **k)
