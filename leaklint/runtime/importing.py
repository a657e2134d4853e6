"""Waiting for a package to be imported, since the user's code may want to configure it first."""

from __future__ import annotations

import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any


def once_imported(package: str, action: Callable[[], None]) -> None:
    if package in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Waiter(package, action))


class _Waiter:
    """A finder that finds nothing itself, and leaves every other import as it is."""

    def __init__(self, package: str, action: Callable[[], None]) -> None:
        self._package, self._action, self._is_finding = package, action, False

    def find_spec(self, name: str, *where: object) -> Any:
        if name != self._package or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.origin:
            load = spec.loader.exec_module

            def exec_module(module: types.ModuleType) -> None:
                load(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._action()

            spec.loader.exec_module = exec_module
        return spec
