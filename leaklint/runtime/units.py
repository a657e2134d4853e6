"""Sizes, for people."""

from __future__ import annotations


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(count) < 1024:
            return f"{count:,.{int(unit != 'B')}f} {unit}"
        count /= 1024
    return f"{count:,.1f} GiB"
