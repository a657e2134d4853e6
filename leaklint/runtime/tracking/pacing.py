"""Which steps are worth a snapshot."""

from __future__ import annotations

import time
from collections.abc import Mapping

from .steps import is_a_loop

#: The first steps of each kind are all looked at, so that a short run can be judged.
_DENSE_STEPS, _DENSE_IN_ALL = 9, 48
#: After those, the count grows by one of these factors, as there is time.
_NEXT, _FORCED, _LONGEST_GAP = 1.15, 1.5, 2
_FREE_SECONDS, _SHARE = 0.1, 0.01
#: The time that the first steps may take, and the second factor.
_DENSE_SECONDS, _FORCED_SECONDS, _FORCED_SHARE = 2.5, 0.5, 0.015


class Pacing:
    def __init__(self) -> None:
        self._start, self.spent = time.monotonic(), 0.0
        self._looked_at: Mapping[str, int] = {}
        self._dense: dict[str, int] = {}
        self._last_kind = ""
        #: The count at which each kind is to be asked about again.
        self.next_count: dict[str, float] = {}

    @property
    def has_time(self) -> bool:
        return self._has(_FREE_SECONDS, _SHARE)

    @property
    def may_force(self) -> bool:
        return self._has(_DENSE_SECONDS, _FORCED_SHARE)

    def _has(self, seconds: float, share: float) -> bool:
        return self.spent < seconds + share * (time.monotonic() - self._start)

    def is_due(self, kind: str, count: int, is_rising: bool) -> bool:
        """`is_rising`: whether some holder has begun to, which is worth a closer watch."""
        before, may_force = self._looked_at.get(kind, 0), self.may_force
        dense = self._dense.get(kind, 0)
        if dense < _DENSE_STEPS and sum(self._dense.values()) < _DENSE_IN_ALL and may_force:
            # A loader and an optimizer take the same steps, and one of them is enough.
            is_led = self._last_kind not in (kind, "") and not is_a_loop(self._last_kind)
            is_due = count - before > (is_led and not is_a_loop(kind))
            self._dense[kind] = dense + (is_due or is_led)
            return is_due
        self.next_count[kind] = count * 1.05
        factor = _NEXT if self.has_time or is_rising else _FORCED
        is_affordable = may_force if is_rising else self._has(_FORCED_SECONDS, _FORCED_SHARE)
        # A verdict must not rest on the run's beginning, whatever a snapshot costs.
        return count >= before * (factor if is_affordable else _LONGEST_GAP) + 1

    def is_unseen(self, kind: str, count: int) -> bool:
        """Whether a loop that ends has gone far since the last snapshot."""
        return count - self._looked_at.get(kind, 0) > (0 if self.may_force else count / 8)

    def looked(self, kind: str, steps: Mapping[str, int], seconds: float) -> None:
        self._last_kind, self._looked_at = kind, steps
        self.spent += seconds
