"""From a run's samples to one finding's verdict."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from leaklint.confirm.child import Event
from leaklint.confirm.plan import Plan
from leaklint.confirm.probe.trend import MIN_SAMPLES, WARM_UP, Trend, has_slowed, trend
from leaklint.findings import Confirmation, Verdict
from leaklint.report.wording import counted, shown_path

# The order of the figures in a sample, as the probe's meter writes them.
BYTES, CUDA_BYTES, MEASURED_BYTES, TENSORS, NODES, OBJECTS = range(6)
GROWING = (Verdict.CONFIRMED, Verdict.GC_DELAYED)


@dataclass
class _Series:
    """One pass through one loop."""

    loop: str
    depth: int
    #: Whether the run ended for want of memory, which makes a short steady rise enough.
    ran_out: bool
    samples: list[Event] = field(default_factory=list)

    @property
    def is_long_enough(self) -> bool:
        return len(self.samples) >= MIN_SAMPLES or self.verdict is not None

    @property
    def is_a_loop(self) -> bool:
        return ":" in self.loop

    def _trends(self, key: str) -> set[Trend]:
        columns = [[s[key][column] for s in self.samples] for column in (BYTES, NODES, OBJECTS)]
        is_steady = all(a < b for a, b in pairwise(columns[0][1:]))
        if self.ran_out and is_steady and len(self.samples) > WARM_UP + 1:
            return {Trend.RISING}
        turns = [sample["turn"] for sample in self.samples]
        # A rise that ends in a gap between samples may have been the last.
        return {
            Trend.UNCLEAR
            if shape is Trend.RISING and key == "kept" and has_slowed(turns, column)
            else shape
            for column in columns
            for shape in [trend(column)]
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
        pairs = (
            pair for key in ("kept", "freed") for pair in zip(first[key], last[key], strict=True)
        )
        return any(after > before for before, after in pairs)

    def per_turn(self, key: str, column: int) -> float:
        """For garbage, only while every turn was sampled: a collection in a gap would hide some."""
        dense = [s for number, s in enumerate(self.samples, 1) if s["turn"] == number]
        first, last = self.samples[WARM_UP], (dense if key == "freed" else self.samples)[-1]
        return float(
            max(last[key][column] - first[key][column], 0) / (last["turn"] - first["turn"])
        )


def judge(events: list[Event], index: int, plan: Plan, device: str) -> Confirmation:
    ending = next(event for event in reversed(events) if event["event"] == "end")
    return replace(_judged(events, index, plan, device), failure=ending["failure"])


def _judged(events: list[Event], index: int, plan: Plan, device: str) -> Confirmation:
    own = [event for event in events if event.get("finding", index) == index]
    latest = {event["event"]: event for event in own}
    failure = latest["end"]["failure"]
    if "broken" in latest:
        return Confirmation(Verdict.INCONCLUSIVE, device=device, reason=latest["broken"]["failure"])
    passes: dict[int, _Series] = {}
    for sample in (event for event in own if event["event"] == "sample"):
        fresh = _Series(sample["loop"], sample["depth"], latest["end"].get("out_of_memory", False))
        passes.setdefault(sample["series"], fresh).samples.append(sample)
    found = sorted(passes.values(), key=lambda series: (series.depth, -len(series.samples)))
    series, verdict = _deciding(found, plan, is_cut_short=failure is not None)
    if verdict is None:  # a loop further out need not have run long enough for a fix to be judged
        series, verdict = _deciding([s for s in found if s.loop == plan.grew_in], plan, False)
    if series is None or verdict is None:
        reason = _why_not(found, "hit" in latest, failure)
        return Confirmation(Verdict.INCONCLUSIVE, device=device, reason=reason)
    result = replace(_measured(series, verdict, device), turn=_turn_name(series.loop, plan))
    if not plan.uses_torch:  # the estimate is of torch's allocator, and nothing else was counted
        on_device = round(series.per_turn("kept", MEASURED_BYTES)) or None
        result = replace(
            result,
            device="cuda" if on_device else "cpu",
            cuda_bytes_per_turn=on_device,
            cuda_estimated=False,
        )
    if verdict is Verdict.CONFIRMED and plan.kind == "cycle":
        result = _after_collection(result, series, latest)
    links = latest["chain"]["links"] if "chain" in latest and verdict in GROWING else ()
    return replace(result, chain=tuple(links), notes=tuple(_notes(latest, series, verdict)))


def _after_collection(
    result: Confirmation, series: _Series, latest: dict[str, Event]
) -> Confirmation:
    """In the user's command nothing is collected for a sample, so a cycle may not have been tried."""
    if "collected" in latest:
        return (
            replace(result, verdict=Verdict.GC_DELAYED) if latest["collected"]["freed"] else result
        )
    if series.samples[-1]["collections"] > series.samples[WARM_UP]["collections"]:
        return result
    reason = (
        "cycles piled up, but the run ended before any collection could show if they survive one"
    )
    return replace(result, verdict=Verdict.INCONCLUSIVE, reason=reason)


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
    for wanted in GROWING:
        if growing := next((series for series in deciding if series.verdict is wanted), None):
            return growing, wanted
    # A loop further out that was too short to judge may be the one that leaks.
    unjudged = [series for series in found if series.depth < deciding[0].depth]
    if any(series.verdict is None for series in deciding) or any(
        series.has_risen or is_cut_short for series in unjudged
    ):
        return None, None
    grew_inside = any(series.verdict in (*GROWING, Verdict.BOUNDED) for series in usable)
    is_bounded = grew_inside and plan.kind not in ("gradient", "leaves")
    return deciding[0], Verdict.BOUNDED if is_bounded else deciding[0].verdict


def _measured(series: _Series, verdict: Verdict, device: str) -> Confirmation:
    key = "freed" if verdict is Verdict.GC_DELAYED else "kept"

    def slope(column: int) -> float:
        return series.per_turn(key, column) if verdict in GROWING else 0.0

    # Code that keeps its tensors on the CPU does so on a machine with a GPU too.
    is_on_cuda = device != "cpu" and (slope(MEASURED_BYTES) > 0 or slope(BYTES) == 0)
    room = series.samples[-1]["cuda_free"]
    return Confirmation(
        verdict,
        device=device if is_on_cuda else "cpu",
        bytes_per_turn=round(slope(BYTES)),
        cuda_bytes_per_turn=round(slope(MEASURED_BYTES if is_on_cuda else CUDA_BYTES)),
        cuda_estimated=not is_on_cuda,
        tensors_per_turn=round(slope(TENSORS), 1),
        nodes_per_turn=round(slope(NODES), 1),
        level_bytes=max(sample[key][BYTES] for sample in series.samples),
        turns=series.samples[-1]["turn"],
        loop=series.loop,
        samples=tuple((s["turn"], s[key][BYTES], s[key][NODES]) for s in series.samples),
        turns_until_full=int(room / slope(MEASURED_BYTES))
        if room and slope(MEASURED_BYTES)
        else None,
    )


def loop_name(loop: str) -> str:
    return f"the loop at {shown_line(loop)}" if ":" in loop else loop


def _turn_name(loop: str, plan: Plan) -> str:
    path, _, line = loop.rpartition(":")
    notebook = next((script.notebook for script in plan.scripts if str(script.path) == path), None)
    if notebook is None:
        return loop_name(loop)
    cell, within = notebook.place(int(line))
    return (
        f"cell {cell}, run again"
        if int(line) in notebook.marks
        else f"the loop at cell {cell}:{within}"
    )


def shown_line(place: str) -> str:
    path, _, line = place.rpartition(":")
    return f"{shown_path(Path(path))}:{line}"


def _notes(latest: dict[str, Event], series: _Series, verdict: Verdict) -> list[str]:
    notes = []
    if "moved_to_cpu" in latest:
        notes.append("the code asks for CUDA, and was run on the CPU instead")
    if "guessed" in latest:
        notes.append(f"its required arguments were made up: {latest['guessed']['words']}")
    if "released" in latest:
        notes.append(
            "another container also held each instance; it was taken out, to judge the cycle alone"
        )
    if latest.get("repeated", {}).get("loop") == series.loop:
        notes.append("the loop was too short to show a slope, and was repeated")
    if "control" in latest and verdict in GROWING and any(b or n for _, b, n in _sizes(series)):
        freed = latest["control"]["freed"]
        amount = f"{freed[BYTES]:,} B and {counted(freed[NODES], 'graph node')}"
        is_shared = not (freed[BYTES] or freed[NODES])
        outcome = "nothing, so something else holds the same memory too" if is_shared else amount
        notes.append(f"control: cutting this reference in a copy of the run freed {outcome}")
    if latest["end"]["failure"]:
        notes.append(f"the run ended early: {latest['end']['failure']}")
    return notes


def _sizes(series: _Series) -> list[tuple[int, int, int]]:
    return [
        (s["turn"], s[key][BYTES], s[key][NODES])
        for s in series.samples
        for key in ("kept", "freed")
    ]


def _why_not(found: list[_Series], was_hit: bool, failure: str | None) -> str:
    if failure:
        is_own = was_hit or failure.startswith(("no made-up", "the probe"))
        return failure if is_own else f"{failure}, before the line ran"
    if not was_hit:
        return "the line never ran"
    if any(series.is_held_elsewhere for series in found):
        return "the objects pile up, but something else holds them too"
    longest = max((series.samples[-1]["turn"] for series in found), default=1)
    if longest < MIN_SAMPLES:
        return f"the line ran in only {counted(longest, 'turn')}, too few for a slope"
    return "memory rose, but too briefly or irregularly to tell whether it stops"
