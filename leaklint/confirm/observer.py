"""Verdicts from the user's own command: one for each finding and rank, and what is left over."""

from __future__ import annotations

from pathlib import Path

from leaklint.confirm.command import Command
from leaklint.confirm.judge import Judgement, judge
from leaklint.confirm.plan import Plan
from leaklint.confirm.transcript import Transcript
from leaklint.confirm.unexplained import survey
from leaklint.findings import CommandRun, Confirmation, Verdict
from leaklint.runtime.job import Job
from leaklint.runtime.messages import Broken, CensusFailed, Sample

#: Where processes differ, the first of these that any of them got is the finding's.
_PRECEDENCE = (
    Verdict.CONFIRMED,
    Verdict.GC_DELAYED,
    Verdict.INCONCLUSIVE,
    Verdict.BOUNDED,
    Verdict.NOT_REPRODUCED,
)
_NO_LOOP = "no loop in it ran long enough, with torch imported"


def observe(
    command: Command,
    plans: list[Plan],
    folders: list[Path],
    sources: dict[str, str],
    is_compared: bool,
) -> tuple[list[Judgement], CommandRun]:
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
    status, ending, logs = command.run(job)
    processes = [*map(Transcript, logs)]
    by_process = [_judgements(process, plans) for process in processes]
    surveys = [
        survey(process, [judgement.confirmation for judgement in own])
        for process, own in zip(processes, by_process, strict=True)
    ]
    left_over = [found for one in surveys if one for found in one.growth]
    failures = [m.failure for p in processes for m in (p.last(CensusFailed), p.last(Broken)) if m]
    doubts = [*failures, *(one.doubt for one in surveys if one and one.doubt)]
    reason = None if left_over else next(iter(doubts), None if any(surveys) else _NO_LOOP)
    run = CommandRun(
        tuple(command.arguments),
        status,
        ending.text if ending else None,
        reason is None,
        tuple(left_over),
        next(iter(failures), None),
        reason,
    )
    return [of_all_ranks([own[i] for own in by_process]) for i in range(len(plans))], run


def _judgements(process: Transcript, plans: list[Plan]) -> list[Judgement]:
    is_on_cuda = any(s.kept.measured_bytes or s.freed.measured_bytes for s in process.every(Sample))
    return [
        judge(process, index, plan, "cuda" if is_on_cuda else "cpu").with_fields(
            experiment="command", rank=process.rank
        )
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
