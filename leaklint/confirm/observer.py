"""Verdicts from the user's own command: one for each finding and rank, and what is left over."""

from __future__ import annotations

from pathlib import Path

from leaklint.confirm import unexplained
from leaklint.confirm.command import Command
from leaklint.confirm.judge import Judgement, judge
from leaklint.confirm.plan import Plan
from leaklint.confirm.series import GROWING
from leaklint.confirm.transcript import Transcript
from leaklint.findings import CommandRun, Confirmation, Finding, Unexplained, Verdict
from leaklint.report.growth import time_left
from leaklint.runtime.job import Job
from leaklint.runtime.messages import Broken, Sample, TrackerFailed

#: The signal with which the kernel ends a process when memory has run out.
_KILLED = 9
#: Where processes differ, the first of these that any of them got is the finding's.
_PRECEDENCE = (
    Verdict.CONFIRMED,
    Verdict.GC_DELAYED,
    Verdict.INCONCLUSIVE,
    Verdict.BOUNDED,
    Verdict.NOT_REPRODUCED,
)


def observe(
    command: Command,
    planned: dict[Finding, Plan],
    folders: list[Path],
    sources: dict[str, str],
    is_compared: bool,
) -> tuple[list[Judgement], CommandRun]:
    plans = [*planned.values()]
    own = {
        *folders,
        *(root for p in plans if not p.project.is_installed for root in p.project.import_roots),
    }
    job = Job(
        findings=[plan.for_probe for plan in plans],
        own_folders=sorted(map(str, own)),
        sources=sources,
        is_compared=is_compared,
    )
    outcome = command.run(job)
    processes, ending = [*map(Transcript, outcome.logs)], outcome.ending
    by_process = [_judgements(process, plans) for process in processes]
    judgements = [of_all_ranks([own[i] for own in by_process]) for i in range(len(plans))]
    growth = unexplained.growing(processes, outcome.free_bytes)
    explained: list[Unexplained] = []
    for index, (finding, judgement) in enumerate(zip(planned, judgements, strict=True)):
        lines, measured = _lines_of(finding, plans[index]), judgement.confirmation
        suspects = growth if judgement.verdict in GROWING else []
        if own_growth := [g for g in suspects if unexplained.is_explained(g, lines, measured)]:
            explained += (entry for entry in own_growth if entry not in explained)
            notes = (*judgement.confirmation.notes, *filter(None, [time_left(own_growth[0])]))
            judgements[index] = judgement.with_fields(notes=notes)
    left_over = tuple(entry for entry in growth if entry not in explained)
    failures = [m.failure for p in processes for m in (p.last(TrackerFailed), p.last(Broken)) if m]
    reason = None if left_over else next(iter(failures), unexplained.why_not_judged(processes))
    has_run_out = any(process.end.cause == "out-of-memory" for process in processes)
    run = CommandRun(
        tuple(command.arguments),
        outcome.status,
        ending.text if ending else None,
        reason is None,
        left_over,
        next(iter(failures), None),
        reason,
        tuple(explained),
        unexplained.largest(processes) if has_run_out or outcome.status == -_KILLED else (),
    )
    return judgements, run


def _lines_of(finding: Finding, plan: Plan) -> frozenset[str]:
    own = (f"{finding.path}:{line}" for line in range(finding.line, finding.span.end_line + 1))
    watched = (f"{s.site['path']}:{s.site['span'][0]}" for s in plan.sites)
    return frozenset((*own, *watched, *plan.other_stores))


def _judgements(process: Transcript, plans: list[Plan]) -> list[Judgement]:
    in_use = (name for sample in process.every(Sample) for name, _ in sample.rooms)
    device = next(in_use, "cpu")
    return [
        judge(process, index, plan, device).with_fields(experiment="command", rank=process.rank)
        for index, plan in enumerate(plans)
    ]


def of_all_ranks(judgements: list[Judgement]) -> Judgement:
    if not judgements:
        reason = "the command started no Python (3.9 or later) that reads PYTHONPATH"
        return Judgement(Confirmation(Verdict.INCONCLUSIVE, "command", reason=reason))
    # A process that hardly ran the line, as a launcher does not, says nothing of the others.
    worst_first = sorted(
        judgements,
        key=lambda j: (-j.reach, _PRECEDENCE.index(j.verdict), j.confirmation.rank is None),
    )
    by_rank = {j.confirmation.rank: j.confirmation for j in reversed(worst_first)}
    ranks = tuple(by_rank[rank] for rank in sorted(r for r in by_rank if r is not None))
    return worst_first[0].with_fields(ranks=ranks)
