"""Growth of a whole process that its confirmed findings do not account for."""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter

from leaklint.confirm.judge import loop_name, shown_line
from leaklint.confirm.series import GROWING
from leaklint.confirm.transcript import Transcript
from leaklint.findings import Confirmation, Unexplained
from leaklint.report.wording import counted
from leaklint.runtime.messages import Census, Survivor
from leaklint.runtime.trend import MIN_SAMPLES, WARM_UP, Trend, trend

#: Resident sizes creep by less than this as allocators settle.
_NOTICEABLE_BYTES = 16 * 1024 * 1024
#: A history of scalars, at a few bytes an iteration, is no one's problem.
_NOTICEABLE_TENSOR_BYTES_PER_TURN = 256
#: Findings that hold this share of the growth are taken to explain it.
_EXPLAINED_SHARE = 0.7
_OTHER_FIGURES = {"cuda-reserved": "reserved", "resident": "resident", "workers": "workers"}


@dataclass(frozen=True)
class Survey:
    growth: tuple[Unexplained, ...] = ()
    #: Why there may be growth that was not seen.
    doubt: str | None = None


@dataclass(frozen=True, eq=False)
class _Loop:
    censuses: list[Census]
    ran_out: bool

    @property
    def name(self) -> str:
        return loop_name(self.censuses[0].loop)

    @property
    def is_long_enough(self) -> bool:
        return len(self.censuses) >= MIN_SAMPLES or self.piles_up_tensors

    @property
    def piles_up_tensors(self) -> bool:
        size = self.slope("amount.bytes")
        return size >= _NOTICEABLE_TENSOR_BYTES_PER_TURN or self.slope("amount.nodes") > 0

    @property
    def is_unclear(self) -> bool:
        """Whether tensors or graphs rose noticeably, with no slope to show for it."""
        first, last = self.censuses[WARM_UP], self.censuses[-1]
        gained, turns = last.amount.less(first.amount), last.turn - first.turn
        is_much = gained.bytes >= _NOTICEABLE_TENSOR_BYTES_PER_TURN * turns or gained.nodes
        return bool(is_much) and Trend.UNCLEAR in map(self._trend, ("amount.bytes", "amount.nodes"))

    def slope(self, figure: str) -> float:
        """The growth per iteration, or 0 unless it keeps rising."""
        if self._trend(figure) is not Trend.RISING:
            return 0.0
        first, last, read = self.censuses[WARM_UP], self.censuses[-1], attrgetter(figure)
        return float((read(last) - read(first)) / (last.turn - first.turn))

    def _trend(self, figure: str) -> Trend:
        return trend([*map(attrgetter(figure), self.censuses)], self.ran_out)


def survey(process: Transcript, verdicts: list[Confirmation]) -> Survey | None:
    """None if no loop ran long enough."""
    censuses, by_loop = process.every(Census), dict[str, list[Census]]()
    for census in censuses:
        by_loop.setdefault(census.loop, []).append(census)
    loops = [_Loop(own, process.end.cause == "out-of-memory") for own in by_loop.values()]
    loops = sorted((o for o in loops if o.is_long_enough), key=lambda o: -len(o.censuses))
    if not loops:
        return None
    last = max(loops, key=lambda loop: censuses.index(loop.censuses[-1]))
    start = censuses.index(last.censuses[WARM_UP])
    running = [loop for loop in loops if censuses.index(loop.censuses[-1]) >= start]
    growing = [verdict for verdict in verdicts if verdict.verdict in GROWING]
    if piling := next((loop for loop in running if loop.piles_up_tensors), None):
        found = _of_tensors(process, piling, growing)
    else:
        found = Survey(() if growing else _of_other_memory(last, process.rank))
    return Survey(found.growth, found.doubt or _doubt(process, loops, running, growing))


def _doubt(
    process: Transcript, loops: list[_Loop], running: list[_Loop], growing: list[Confirmation]
) -> str | None:
    if not process.end.is_complete:
        turns = counted(running[0].censuses[-1].turn, "iteration")
        return f"it was watched for only {turns} of {running[0].name}"
    for loop in (loop for loop in loops if all(v.turn != loop.name for v in growing)):
        if loop not in running and loop.piles_up_tensors:
            return f"tensors piled up in {loop.name}, which may only have been loading data"
        if loop.is_unclear:
            return (
                f"memory rose in {loop.name}, too briefly or irregularly to tell whether it stops"
            )
    return None


def _of_tensors(process: Transcript, loop: _Loop, growing: list[Confirmation]) -> Survey:
    if any(verdict.turn != loop.name for verdict in growing):
        return Survey(
            doubt="its findings grow in another loop's iterations, and may hide other growth"
        )
    size, nodes = loop.slope("amount.bytes"), loop.slope("amount.nodes")
    size_left = size - sum(verdict.bytes_per_turn or 0 for verdict in growing)
    nodes_left = nodes - sum(verdict.nodes_per_turn or 0 for verdict in growing)
    share = 1 - _EXPLAINED_SHARE
    is_much = size_left >= _NOTICEABLE_TENSOR_BYTES_PER_TURN and size_left > size * share
    if not is_much and nodes_left <= nodes * share:
        return Survey()
    survivor = process.last(Survivor)
    found = Unexplained(
        "tensors",
        max(round(size_left), 0),
        loop.name,
        max(round(nodes_left, 1), 0),
        shown_line(survivor.line) if survivor else None,
        tuple(survivor.links) if survivor else (),
        process.rank,
    )
    return Survey((found,))


def _of_other_memory(loop: _Loop, rank: int | None) -> tuple[Unexplained, ...]:
    turns = loop.censuses[-1].turn - loop.censuses[WARM_UP].turn
    return tuple(
        Unexplained(kind, round(loop.slope(figure)), loop.name, rank=rank)
        for kind, figure in _OTHER_FIGURES.items()
        if loop.slope(figure) * turns > _NOTICEABLE_BYTES
    )
