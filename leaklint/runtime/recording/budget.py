"""How much time measuring may take."""

from __future__ import annotations

import time

#: A short run is watched closely, whatever share of it that takes.
_FREE_SECONDS = 1.0


class Budget:
    """Time that is spent inside `with budget:` counts against a share of the time since its start."""

    def __init__(self, share: float) -> None:
        self._share, self._start = share, time.monotonic()
        self._spent = self._entered = 0.0

    @property
    def has_time(self) -> bool:
        return self._spent < _FREE_SECONDS + self._share * (time.monotonic() - self._start)

    def __enter__(self) -> None:
        self._entered = time.monotonic()

    def __exit__(self, *error: object) -> None:
        self._spent += time.monotonic() - self._entered
