"""The memory of the whole process, which also counts what no Python object holds."""

from __future__ import annotations

import contextlib
import mmap
import sys

from ..devices import gpu_name, gpus_in_use

#: The keys of their series.
RESIDENT, RESERVED = "resident", "cuda-reserved"


def resident_bytes() -> int:
    """Less the pages of mapped files. Where there is no /proc, its peak so far."""
    with contextlib.suppress(OSError), open("/proc/self/statm") as sizes:
        resident, shared = map(int, sizes.read().split()[1:3])
        return (resident - shared) * mmap.PAGESIZE
    with contextlib.suppress(ImportError):
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024
    return 0


def reserved_bytes() -> dict[str, int]:
    """By torch's allocator, on each GPU."""
    return {gpu_name(i): sys.modules["torch.cuda"].memory_reserved(i) for i in gpus_in_use()}
