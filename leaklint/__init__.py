"""Finds memory leaks in PyTorch code, and proves them by running it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leaklint.engine import check

__all__ = ["__version__", "check"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported on first use: flake8 and `--version` should not pay for libcst.
    if name == "check":
        from leaklint.engine import check

        return check
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
