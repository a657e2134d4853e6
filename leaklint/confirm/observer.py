"""Verdicts from the user's own command, for each finding and rank.

The command ran as it was written, and every holder was measured. So a finding gets the figure of
the holder that its line fills, and is cleared only where no growth could be its own.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from leaklint.confirm.judge import Judgement, Reach
from leaklint.confirm.passes import GROWN, has_risen_again, in_one_pass
from leaklint.confirm.plan import Plan
from leaklint.confirm.transcript import Transcript
from leaklint.findings import CommandRun, Confirmation, DeviceGrowth, Finding, Verdict
from leaklint.report.growth import EACH_RUN, bound_line, counted_steps, time_left
from leaklint.report.wording import counted
from leaklint.runtime import kinds
from leaklint.runtime.meter import Amount
from leaklint.runtime.tracking.orphans import ORPHANS
from leaklint.runtime.tracking.rises import Course, rise_of
from leaklint.runtime.tracking.steps import ENOUGH_STEPS, TIME, is_a_loop
from leaklint.runtime.tracking.surveyor import EVERYTHING
from leaklint.watch import entries, loops, verdict
from leaklint.watch.ledger import Ledger
from leaklint.watch.process import Process
from leaklint.watch.rows import Row

#: Where processes differ, the first of these that any of them got is the finding's.
_PRECEDENCE = (
    Verdict.CONFIRMED,
    Verdict.GC_DELAYED,
    Verdict.INCONCLUSIVE,
    Verdict.BOUNDED,
    Verdict.NOT_REPRODUCED,
)
_DOUBTFUL = (Course.BRIEF, Course.SLOWING)


def observe(ledger: Ledger, planned: dict[Finding, Plan]) -> tuple[list[Judgement], CommandRun]:
    judgements, explained = [], set[int]()
    for finding, plan in planned.items():
        cases = [_Case(finding, plan, process, ledger) for process in ledger.processes]
        judgements.append(of_all_ranks([case.judgement() for case in cases]))
        explained.update(id(row) for case in cases for row in case.growing)
    return judgements, verdict.verdict(ledger, explained)


def of_all_ranks(judgements: list[Judgement]) -> Judgement:
    if not judgements:
        return Judgement(Confirmation(Verdict.INCONCLUSIVE, "command", reason=verdict.NO_PROBE))
    # A process that hardly ran the line, as a launcher does not, says nothing of the others.
    worst_first = sorted(
        judgements,
        key=lambda j: (-j.reach, _PRECEDENCE.index(j.verdict), j.confirmation.rank is None),
    )
    by_rank = {j.confirmation.rank: j.confirmation for j in reversed(worst_first)}
    ranks = tuple(by_rank[rank] for rank in sorted(r for r in by_rank if r is not None))
    return worst_first[0].with_fields(ranks=ranks)


def _is_garbage(row: Row) -> bool:
    return row.holder is not None and row.holder.kind == "garbage"


class _Case:
    """One finding in one process."""

    def __init__(self, finding: Finding, plan: Plan, process: Process, ledger: Ledger) -> None:
        self._plan, self._process, self._ledger = plan, process, ledger
        spans = [
            (site.site["path"], site.site["span"][0], site.site["span"][2]) for site in plan.sites
        ]
        if not plan.grew_in:  # a fix has moved it
            spans.append((str(finding.path), finding.line, finding.span.end_line))
        self._lines = {f"{path}:{n}" for path, first, last in spans for n in range(first, last + 1)}
        self._runs = max((process.runs.get(line, 0) for line in self._lines), default=0)
        self._rows = [row for row in ledger.rows if row.process is process and has_risen_again(row)]
        own = [row for row in self._rows if self._is_its_own(row)]
        self._own = [
            in_one_pass(row, plan.grew_in or plan.loop, ledger.sources)
            for row in own
            if self._is_of_its_kind(row.rise.gain, row)
        ]
        self.growing = [
            row
            for row in self._own
            if (row.rise.course in GROWN or (_is_garbage(row) and row.rise.rises > 2))
            and not row.limit_bytes
        ]
        self._others = [row for row in self._rows if row not in own]
        self._has_entries = any(row.rise.gain.objects for row in own)

    def judgement(self) -> Judgement:
        process, end = self._process, self._ledger.end_of(self._process)
        if self.growing:
            result = self._grown(entries.grouped(self.growing, self._ledger))
        elif doubt := self._doubt():
            result = Confirmation(Verdict.INCONCLUSIVE, reason=doubt)
        else:
            result = self._cleared()
        reach = Reach.ENOUGH if self._own or self._runs >= ENOUGH_STEPS else Reach(bool(self._runs))
        whole = rise_of(
            process.timeline.points(EVERYTHING), process.timeline, measure=lambda a: a.nodes
        )
        is_rising = whole is not None and whole.course is Course.LEAK
        return Judgement(
            result,
            reach,
            Transcript([*process.gradients, end]),
            whole.gain.nodes / whole.steps if whole and is_rising else 0,
        ).with_fields(
            experiment="command",
            rank=process.started.rank,
            failure=end.failure,
            ran_to_the_end=end.is_complete,
            device=result.device or next(iter(process.rooms), "cpu"),
        )

    def _is_its_own(self, row: Row) -> bool:
        holder, plan = row.holder, self._plan
        if holder is None:
            return plan.kind in kinds.BY_ALLOCATOR and not self._lines.isdisjoint(row.lines)
        if not {*self._lines, *plan.other_stores}.isdisjoint(
            [*row.lines, holder.made_at][: 1 + (holder.key == ORPHANS)]
        ):
            return True
        # The store may be in a library or in a helper, where the holder still has the watched name.
        names = {site.site["attribute"] for site in plan.sites} - {None} or re.findall(
            r"\w+", plan.label
        )[-1:]
        is_named = any(name in names for _, name in holder.tests[:1])
        return (
            is_named
            and (not row.lines or bool(self._runs) or plan.project.is_installed)
            and self._is_in_scope(row)
        )

    def _is_in_scope(self, row: Row) -> bool:
        """Return whether the holder is in the finding's function: two may each have a `total`."""
        assert row.holder is not None
        around = (node for line in self._lines for node in self._ledger.sources.around(line))
        scopes = {getattr(node, "name", None) for node in around}
        return not row.holder.scopes or not scopes.isdisjoint(row.holder.scopes)

    def _is_of_its_kind(self, gain: Amount, row: Row) -> bool:
        if self._plan.kind in kinds.OF_GRAPHS:
            return gain.nodes > 0
        return bool(gain.bytes or gain.nodes) or row.kind == "hooks" or row.rise.is_noticeable

    def _doubt(self) -> str | None:
        process, ledger = self._process, self._ledger
        cause = process.broken or verdict.why_not_finished(process, ledger)
        if unclear := next(
            (row for row in self._own if row.rise.course in _DOUBTFUL and not row.limit_bytes), None
        ):
            return verdict.doubt_about(unclear, ledger)
        if self._runs < ENOUGH_STEPS and not self._own:
            if not self._runs:
                has_lapsed = process.progress.lapses > 0
                return cause or f"the line {'was not seen to run' if has_lapsed else 'never ran'}"
            return (
                cause
                or f"the line ran in only {counted(self._runs, 'iteration')}, too few for a slope"
            )
        flat = f"nothing piled up in {counted_steps(self._runs, self._turn())}"
        if cause or not process.timeline.surveyed:
            return (
                f"{flat}, but the run was cut short: {cause}" if cause else "no snapshot was taken"
            )
        for row in (row for row in self._others if row.is_a_leak or row.is_in_doubt):
            # Memory that two holders share counts for the first, and some has no line.
            is_shared = self._has_entries and self._is_of_its_kind(row.rise.gain, row)
            if is_shared or not (row.holder and row.lines):
                what = f"`{row.holder.name}`" if row.holder else "native memory"
                return f"{flat}, but {what} grew, which this line may have caused"
        return None

    def _turn(self) -> str:
        """Name the loop that took about as many steps as the line, or else the run's own step."""
        steps = [(kind, n) for kind, n in self._process.progress.steps if kind != TIME]
        kind = min(
            steps,
            key=lambda step: (abs(step[1] - self._runs), not is_a_loop(step[0])),
            default=(EACH_RUN, 0),
        )[0]
        return loops.step_name(kind, self._ledger.sources)

    def _cleared(self) -> Confirmation:
        bounded = [entries.entry_of([row], self._ledger) for row in self._own if row.limit_bytes]
        return Confirmation(
            Verdict.BOUNDED if self._own else Verdict.NOT_REPRODUCED,
            bytes_per_turn=0,
            cuda_bytes_per_turn=0,
            tensors_per_turn=0,
            nodes_per_turn=0,
            level_bytes=sum(row.limit_bytes or row.rise.held.figure for row in self._own),
            turns=self._runs,
            turn=self._turn(),
            notes=tuple(map(bound_line, bounded)),
        )

    def _grown(self, groups: Sequence[Sequence[Row]]) -> Confirmation:
        group = max(groups, key=lambda rows: entries.in_a_thousand_steps(rows).total)
        first, gain = group[0], entries.in_a_thousand_steps(group)
        entry, rooms = entries.entry_of(group, self._ledger), self._process.rooms
        rates = sorted(((round(size / 1000), name) for name, size in gain.devices), reverse=True)
        devices = tuple(
            DeviceGrowth(name, rate, room // rate if (room := rooms.get(name)) and rate else None)
            for rate, name in rates
        )
        cut = verdict.why_not_finished(self._process, self._ledger)
        notes = [
            cut and f"the run was cut short, so growth may stop later: {cut}",
            time_left(entry),
        ]
        step, moments = first.rise.step, first.timeline.moments
        turns = [
            moments[m].steps.get(step, 0) if step != TIME else round(moments[m].seconds)
            for m, _ in first.rise.points
        ]
        return Confirmation(
            Verdict.GC_DELAYED if _is_garbage(first) else Verdict.CONFIRMED,
            device=devices[0].device if devices else "cpu",
            devices=devices,
            bytes_per_turn=entry.bytes_per_turn,
            cuda_bytes_per_turn=round((gain.device_bytes or gain.cuda_bytes) / 1000),
            cuda_estimated=not devices or gain.measured_bytes < 0.99 * gain.device_bytes,
            tensors_per_turn=round(gain.tensors / 1000, 1),
            nodes_per_turn=entry.nodes_per_turn,
            level_bytes=sum(row.rise.held.figure for row in group),
            turns=max(turns[-1], 1),
            turn=entry.turn,
            loop=step,
            notes=tuple(filter(None, notes)),
            chain=entry.chain,
            samples=tuple(
                (max(turn, 1), amount.figure, amount.nodes)
                for turn, (_, amount) in zip(turns, first.rise.points, strict=True)
            ),
            turns_until_full=min(
                (d.turns_until_full for d in devices if d.turns_until_full), default=None
            ),
        )
