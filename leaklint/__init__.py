"""Finds memory leaks in PyTorch code, and proves them by running it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leaklint.checking.engine import check
    from leaklint.runtime.live.growth import growth
    from leaklint.runtime.live.present import holders
    from leaklint.runtime.testing import assert_no_leak

__all__ = ["__version__", "assert_no_leak", "check", "growth", "holders"]
__version__ = "0.1.0"

# Imported on first use: flake8, pytest and `--version` should not pay for libcst or torch.
_HOMES = {
    "assert_no_leak": "leaklint.runtime.testing",
    "check": "leaklint.checking.engine",
    "growth": "leaklint.runtime.live.growth",
    "holders": "leaklint.runtime.live.present",
    "load_ipython_extension": "leaklint.runtime.live.magics",
    "unload_ipython_extension": "leaklint.runtime.live.magics",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
