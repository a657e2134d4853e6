"""Reading a series of samples: does it keep rising, has it stopped, or was it flat?"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

#: First iterations fill caches, and nothing from before them has been dropped yet.
WARM_UP = 2
MIN_SAMPLES = 8
_MIN_RISES = 3


class Trend(Enum):
    RISING = "rising"
    LEVELLED = "levelled"
    FLAT = "flat"
    #: Too short, or too irregular, to tell.
    UNCLEAR = "unclear"


def trend(series: Sequence[int], ran_out: bool = False) -> Trend:
    """Judged by the samples that set a new peak, so that steps and saw teeth read correctly.

    If the run `ran_out` of memory, a short steady rise is enough.
    """
    is_steady = all(series[i - 1] < series[i] for i in range(2, len(series)))
    if ran_out and is_steady and len(series) > WARM_UP + 1:
        return Trend.RISING
    if len(series) < MIN_SAMPLES:
        return Trend.UNCLEAR
    rises, peak = [], series[0]
    for index, value in enumerate(series):
        if value > peak:
            rises.append(index)
            peak = value
    if not rises or (len(rises) == 1 and rises[0] <= WARM_UP):
        return Trend.FLAT
    longest_wait = max(after - before for before, after in zip([0, *rises], rises))  # noqa: B905
    if len(series) - 1 - rises[-1] > 2 * longest_wait:
        return Trend.LEVELLED
    late = [index for index in rises if index > WARM_UP]
    # Sizes that vary set a new peak now and then, but fall back as often.
    third = len(series) // 3
    has_climbed = min(series[-third:]) > max(series[:third])
    if len(late) >= _MIN_RISES and has_climbed:
        return Trend.RISING
    has_fallen_back = min(series[-third:]) <= min(series[WARM_UP : WARM_UP + third])
    return Trend.LEVELLED if has_fallen_back else Trend.UNCLEAR


def has_slowed(turns: Sequence[int], series: Sequence[int]) -> bool:
    """Whether the last step, across a gap, rose by far less than the iterations before it would have."""
    gap = turns[-1] - turns[-2]
    if gap == 1 or len(series) < MIN_SAMPLES:
        return False
    before = (series[-2] - series[WARM_UP]) / (turns[-2] - turns[WARM_UP])
    return before > 0 and (series[-1] - series[-2]) / gap < before / 2
