"""A progress bar on standard error, drawn only on a terminal."""

from __future__ import annotations

import sys
import threading

_WIDTH = 24


class Progress:
    def __init__(self, what: str, total: int) -> None:
        self._what, self._total, self._done = what, total, 0
        self._lock, self._is_shown = threading.Lock(), sys.stderr.isatty() and total > 0

    def __enter__(self) -> Progress:
        self.advance(0)
        return self

    def __exit__(self, *error: object) -> None:
        self._draw("")

    def advance(self, steps: int = 1) -> None:
        with self._lock:
            self._done += steps
            filled = _WIDTH * self._done // max(self._total, 1)
            self._draw(f"{self._what} [{'#' * filled:{_WIDTH}}] {self._done}/{self._total}")

    def _draw(self, text: str) -> None:
        if self._is_shown:
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
