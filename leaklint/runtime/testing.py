"""`assert_no_leak`: keeps a fixed leak fixed."""

from __future__ import annotations

import gc
from collections.abc import Callable

import torch

from . import heap
from .meter import Amount, amount_of
from .recording import census, chain
from .recording.makers import Makers
from .tracking.lines import LineTracer
from .tracking.ownership import Ownership
from .tracking.roots import Root
from .tracking.survey import Surveyor
from .tracking.tracker import Tracker
from .trend import MIN_SAMPLES, WARM_UP, Trend, trend

_TRACED_CALLS, _TRACE_SECONDS = 3, 1.0
#: Growth that is not yet clear gets up to this many times the iterations.
_PATIENCE = 4


def assert_no_leak(
    step: Callable[[], object],
    *,
    turns: int = 12,
    allow_cycles: bool = False,
    all_objects: bool = False,
) -> None:
    """Call `step` repeatedly, and fail if tensors or autograd graphs keep piling up.

    Memory that only the cycle collector frees is a failure too, unless `allow_cycles` is set.
    Growth that levels off within the iterations, as a cache's does, passes. With
    `all_objects`, it is called as often again, to fail on arrays, hooks and other objects too.
    """
    __tracebackhide__ = True
    if turns < MIN_SAMPLES:
        raise ValueError(f"iterations must be at least {MIN_SAMPLES}, to show a slope")
    heap.check_support()
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        complaint = _complaint(step, turns, allow_cycles)
    finally:
        if was_enabled:
            gc.enable()
    if all_objects and not complaint:
        complaint = _growing_holders(step, turns)
    if complaint:
        raise AssertionError(complaint)


def _complaint(step: Callable[[], object], turns: int, allow_cycles: bool) -> str | None:
    kept: list[Amount] = []
    freed = [Amount()]
    while len(kept) < turns or (len(kept) < _PATIENCE * turns and Trend.UNCLEAR in _trends(kept)):
        step()
        before = _everything()
        gc.collect()
        kept.append(_everything())
        freed.append(freed[-1].plus(before.less(kept[-1])))
    if Trend.RISING in _trends(kept):
        return f"memory leaks: {_growth(kept)}{_culprit(step, collect=True)}"
    if Trend.RISING in _trends(freed[1:]) and not allow_cycles:
        growth, culprit = _growth(freed[1:]), _culprit(step, collect=False)
        return f"memory is freed only by the cycle collector: {growth}{culprit}"
    return None


def _growing_holders(step: Callable[[], object], turns: int) -> str | None:
    tracker = Tracker(Ownership(), live_roots=lambda: [Root("the test", step, step, "")])
    surveyor = Surveyor(tracker)
    for _ in range(turns):
        step()
        gc.collect()
        tracker.steps["calls"] += 1
        tracker.look(lambda records, _: surveyor.choose(records), with_orphans=False)
    lines = [
        f"+{found.bytes_per_step:,} B a call in {f'`{found.holder}`' if found.holder else 'native memory'}"
        + (f"\n  stored at {found.stored_at}" if found.stored_at else "")
        + (f"\n  held by {' → '.join(found.links)}" if found.links else "")
        for found in surveyor.survey().growth
    ]
    return "memory leaks: " + "\n".join(lines) if lines else None


def _everything() -> Amount:
    with torch._C.DisableTorchFunction():
        return census.everything()


def _trends(amounts: list[Amount]) -> set[Trend]:
    return {trend([a.bytes for a in amounts]), trend([a.nodes for a in amounts])}


def _growth(amounts: list[Amount]) -> str:
    gained, calls = amounts[-1].less(amounts[WARM_UP]), len(amounts) - 1 - WARM_UP
    return (
        f"+{gained.bytes / calls:,.0f} B in {gained.tensors / calls:.3g} tensors and "
        f"+{gained.nodes / calls:.3g} graph nodes a call, over {len(amounts)} calls"
    )


def _culprit(step: Callable[[], object], collect: bool) -> str:
    makers = Makers()
    tracer = LineTracer(Ownership(), lambda line, *_: makers.note(line), _TRACE_SECONDS)
    makers.skip_present()
    tracer.join()
    try:
        for _ in range(_TRACED_CALLS):
            step()
    finally:
        tracer.stop()
    if collect:
        gc.collect()
    with torch._C.DisableTorchFunction():
        alive = makers.alive()
        if not alive:
            return ""
        sizes = {line: amount_of(census.with_graphs([*made])).size for line, made in alive.items()}
        # What is made on every call and stays has piled up; the last call's values have not.
        line = max(alive, key=lambda line: (len(alive[line]) > 1, sizes[line]))
        tensor = alive[line][0]
        alive.clear()
        links = chain.to_tensor(tensor)
    return f"\n  made at {line}" + (f"\n  held by {' → '.join(links)}" if links else "")
