"""From a run's samples to one finding's verdict."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from leaklint.confirm.child import Event
from leaklint.confirm.plan import Plan
from leaklint.confirm.probe.trend import MIN_SAMPLES, WARM_UP, Trend, trend
from leaklint.findings import Confirmation, Verdict
from leaklint.report.wording import counted, shown_path

# The order of the figures in a sample, as the probe's meter writes them.
_BYTES, _CUDA_BYTES, _MEASURED_BYTES, _TENSORS, _NODES, _OBJECTS = range(6)
_GROWING = (Verdict.CONFIRMED, Verdict.GC_DELAYED)


@dataclass
class _Series:
    """One pass through one loop."""

    loop: str
    depth: int
    samples: list[Event] = field(default_factory=list)

    @property
    def is_long_enough(self) -> bool:
        return len(self.samples) >= MIN_SAMPLES

    @property
    def is_a_loop(self) -> bool:
        return ":" in self.loop

    def _trends(self, key: str) -> set[Trend]:
        return {
            trend([s[key][column] for s in self.samples]) for column in (_BYTES, _NODES, _OBJECTS)
        }

    @property
    def verdict(self) -> Verdict | None:
        """None if it cannot tell."""
        kept, freed = self._trends("kept"), self._trends("freed")
        if Trend.RISING in kept:
            return Verdict.CONFIRMED
        if Trend.RISING in freed:
            return Verdict.GC_DELAYED
        if Trend.UNCLEAR in kept | freed or self.is_held_elsewhere:
            return None
        return Verdict.BOUNDED if Trend.LEVELLED in kept | freed else Verdict.NOT_REPRODUCED

    @property
    def is_held_elsewhere(self) -> bool:
        return trend([sample["held_elsewhere"] for sample in self.samples]) is Trend.RISING

    @property
    def has_risen(self) -> bool:
        first, last = self.samples[0], self.samples[-1]
        return any(
            b > a for key in ("kept", "freed") for a, b in zip(first[key], last[key], strict=True)
        )

    def per_turn(self, key: str, column: int) -> float:
        first, last = self.samples[WARM_UP], self.samples[-1]
        return float(
            max(last[key][column] - first[key][column], 0) / (last["turn"] - first["turn"])
        )


def judge(events: list[Event], index: int, plan: Plan, device: str) -> Confirmation:
    own = [event for event in events if event.get("finding", index) == index]
    failure = next(event["failure"] for event in own if event["event"] == "end")
    passes: dict[int, _Series] = {}
    for sample in (event for event in own if event["event"] == "sample"):
        passes.setdefault(
            sample["series"], _Series(sample["loop"], sample["depth"])
        ).samples.append(sample)
    found = sorted(passes.values(), key=lambda series: (series.depth, -len(series.samples)))
    series, verdict = _deciding(found, plan, is_cut_short=failure is not None)
    if series is None or verdict is None:
        was_hit = any(event["event"] == "hit" for event in own)
        return Confirmation(
            Verdict.INCONCLUSIVE, device=device, reason=_why_not(found, was_hit, failure)
        )
    return replace(_measured(series, verdict, device), notes=tuple(_notes(own, series, failure)))


def _deciding(
    found: list[_Series], plan: Plan, is_cut_short: bool
) -> tuple[_Series | None, Verdict | None]:
    """The outermost loop that is long enough decides, unless the finding names one inside it."""
    usable = [series for series in found if series.is_long_enough]
    usable = [series for series in usable if series.is_a_loop] or usable
    if not usable:
        return None, None
    named = [series for series in usable if series.loop == plan.loop]
    deepest = max(series.depth for series in (usable[0], *named))
    deciding = [series for series in usable if series.depth <= deepest]
    for wanted in _GROWING:
        if growing := next((series for series in deciding if series.verdict is wanted), None):
            return growing, wanted
    # A loop further out that was too short to judge may be the one that leaks.
    unjudged = [series for series in found if series.depth < deciding[0].depth]
    if any(series.verdict is None for series in deciding) or any(
        series.has_risen or is_cut_short for series in unjudged
    ):
        return None, None
    grew_inside = next((s for s in usable if s.verdict in (*_GROWING, Verdict.BOUNDED)), None)
    is_bounded = grew_inside is not None and plan.kind not in ("gradient", "leaves")
    return deciding[0], Verdict.BOUNDED if is_bounded else deciding[0].verdict


def _measured(series: _Series, verdict: Verdict, device: str) -> Confirmation:
    key = "freed" if verdict is Verdict.GC_DELAYED else "kept"

    def slope(column: int) -> float:
        return series.per_turn(key, column) if verdict in _GROWING else 0.0

    # Code that keeps its tensors on the CPU does so on a machine with a GPU too.
    is_on_cuda = device != "cpu" and (slope(_MEASURED_BYTES) > 0 or slope(_BYTES) == 0)
    path, _, line = series.loop.rpartition(":")
    return Confirmation(
        verdict,
        device=device if is_on_cuda else "cpu",
        bytes_per_turn=round(slope(_BYTES)),
        cuda_bytes_per_turn=round(slope(_MEASURED_BYTES if is_on_cuda else _CUDA_BYTES)),
        cuda_estimated=not is_on_cuda,
        tensors_per_turn=round(slope(_TENSORS), 1),
        nodes_per_turn=round(slope(_NODES), 1),
        level_bytes=max(sample[key][_BYTES] for sample in series.samples),
        turns=series.samples[-1]["turn"],
        turn=f"the loop at {shown_path(Path(path))}:{line}"
        if series.is_a_loop
        else "the line itself",
    )


def _notes(events: list[Event], series: _Series, failure: str | None) -> list[str]:
    kinds = {event["event"] for event in events}
    notes = []
    if "moved_to_cpu" in kinds:
        notes.append("the code asks for CUDA, and was run on the CPU instead")
    if "released" in kinds:
        notes.append(
            "another container also held each instance; it was taken out, to judge the cycle alone"
        )
    if any(event["event"] == "repeated" and event["loop"] == series.loop for event in events):
        notes.append("the loop was too short to show a slope, and was repeated")
    if failure:
        notes.append(f"the run ended early: {failure}")
    return notes


def _why_not(found: list[_Series], was_hit: bool, failure: str | None) -> str:
    if failure:
        return (
            failure
            if was_hit or failure.startswith(("no made-up", "the probe"))
            else f"{failure}, before the line ran"
        )
    if not was_hit:
        return "the line never ran"
    if any(series.is_held_elsewhere for series in found):
        return "the objects pile up, but something else holds them too"
    longest = max((series.samples[-1]["turn"] for series in found), default=1)
    if longest < MIN_SAMPLES:
        return f"the line ran in only {counted(longest, 'turn')}, too few for a slope"
    return "memory rose, but too irregularly to tell whether it stops"
