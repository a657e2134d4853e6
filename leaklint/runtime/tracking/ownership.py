"""Which code is the user's."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Sequence

from ..heap import PROBE

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in file


class Ownership:
    """That under some folders; with none, all that is not installed, and a notebook's cells."""

    def __init__(self, folders: Sequence[str] = ()) -> None:
        self._folders = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
        self._known: dict[str, bool] = {}

    def has(self, file: str) -> bool:
        if file not in self._known:
            self._known[file] = self._has(file)
        return self._known[file]

    def _has(self, file: str) -> bool:
        if is_standard(file) or file.startswith(PROBE) or "-packages" + os.sep in file:
            return False
        if file.startswith("<"):  # and so is code that `dataclass` and its like have generated
            return file.startswith(("<ipython", "<stdin", "<python-input"))
        return not self._folders or os.path.realpath(file).startswith(self._folders)
