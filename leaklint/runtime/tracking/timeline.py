"""What each holder weighed in each snapshot, and how many steps had been taken by then."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from .weights import Weight

#: A holder that has not been seen for this many snapshots, and hardly ever changed, is forgotten.
_FORGOTTEN_AFTER, _FEW_CHANGES = 3, 4


class Moment(NamedTuple):
    seconds: float
    #: The steps so far of each kind: a loop as "path:line", or words such as "the requests".
    steps: Mapping[str, int]


class Series:
    """Only its changes are kept."""

    __slots__ = ("changes", "last_seen", "weights")

    def __init__(self, moment: int, weight: Weight) -> None:
        self.changes, self.weights, self.last_seen = [moment], [weight], moment

    def at(self, moment: int) -> Weight:
        return self.weights[max(bisect.bisect_right(self.changes, moment) - 1, 0)]

    def add(self, moment: int, weight: Weight) -> None:
        if weight != self.weights[-1]:
            self.changes.append(moment)
            self.weights.append(weight)
        self.last_seen = moment


class Timeline:
    def __init__(self) -> None:
        self.moments: list[Moment] = []
        self.series: dict[Hashable, Series] = {}

    def add(self, moment: Moment, weights: Mapping[Hashable, Weight]) -> None:
        now = len(self.moments)
        self.moments.append(moment)
        for key, weight in weights.items():
            if key in self.series:
                self.series[key].add(now, weight)
            else:
                self.series[key] = Series(now, weight)
        self.series = {
            key: series
            for key, series in self.series.items()
            if now - series.last_seen < _FORGOTTEN_AFTER
            or len(series.changes) > _FEW_CHANGES
            or isinstance(key, str)
        }

    def steps(self, kind: str, first: int, last: int) -> int:
        return self.moments[last].steps.get(kind, 0) - self.moments[first].steps.get(kind, 0)

    def seconds(self, first: int, last: int) -> float:
        return self.moments[last].seconds - self.moments[first].seconds
