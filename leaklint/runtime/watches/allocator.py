"""The bytes that the C allocator has in use, which is where most frameworks' memory is."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class NoAllocator(Exception):
    pass


class _Statistics(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS.split()]


def host_bytes() -> int:
    statistics = _reader()()
    return int(statistics.uordblks + statistics.hblkhd)


@cache
def _reader() -> Any:
    try:
        reader = ctypes.CDLL(None).mallinfo2
    except (AttributeError, OSError, TypeError):
        raise NoAllocator("reading the allocator needs Linux with glibc 2.33 or later") from None
    reader.restype = _Statistics
    return reader
