"""Finds memory leaks in PyTorch code, and proves them by running it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leaklint.checking.engine import check
    from leaklint.runtime.testing import assert_no_leak

__all__ = ["__version__", "assert_no_leak", "check"]
__version__ = "0.1.0"

# Imported on first use: flake8, pytest and `--version` should not pay for libcst or torch.
_HOMES = {"check": "leaklint.checking.engine", "assert_no_leak": "leaklint.runtime.testing"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
