"""How much time measuring may take."""

from __future__ import annotations

import time

#: A short run is watched closely, for as long as its share of a run of this length.
_HEAD_START_SECONDS, _MOST_FREE_SECONDS = 30, 1.0


class Budget:
    """Time that is spent inside `with budget:` counts against a share of the time since its start."""

    def __init__(self, share: float) -> None:
        self._share, self._start = share, time.monotonic()
        self._spent = self._entered = 0.0

    @property
    def has_time(self) -> bool:
        free = min(self._share * _HEAD_START_SECONDS, _MOST_FREE_SECONDS)
        return self._spent < free + self._share * (time.monotonic() - self._start)

    def __enter__(self) -> None:
        self._entered = time.monotonic()

    def __exit__(self, *error: object) -> None:
        self._spent += time.monotonic() - self._entered
