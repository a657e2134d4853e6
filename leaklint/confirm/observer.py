"""Verdicts from the user's own command: one for each finding and rank, and what is left over."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from leaklint.confirm.child import Event
from leaklint.confirm.command import Command
from leaklint.confirm.judge import MEASURED_BYTES, judge
from leaklint.confirm.plan import Plan
from leaklint.confirm.unexplained import censuses, unexplained
from leaklint.findings import CommandRun, Confirmation, Unexplained, Verdict

#: Where processes differ, the first of these that any of them got is the finding's.
_PRECEDENCE = (
    Verdict.CONFIRMED,
    Verdict.GC_DELAYED,
    Verdict.INCONCLUSIVE,
    Verdict.BOUNDED,
    Verdict.NOT_REPRODUCED,
)


def observe(
    command: Command, plans: list[Plan], folders: list[Path], sources: dict[str, str]
) -> tuple[list[Confirmation], CommandRun]:
    own = {
        *folders,
        *(root for p in plans if not p.project.is_installed for root in p.project.import_roots),
    }
    job = {"findings": [plan.for_probe for plan in plans], "own_folders": sorted(map(str, own))}
    status, ending, processes = command.run(job | {"sources": sources})
    by_process = [_verdicts(events, plans) for events in processes]
    left_over: list[Unexplained] = []
    for events, verdicts in zip(processes, by_process, strict=True):
        left_over += unexplained(events, verdicts, _rank(events))
    was_measured = any(map(censuses, processes))
    failures = (
        e["failure"] for events in processes for e in events if e["event"] == "census_failed"
    )
    run = CommandRun(
        tuple(command.arguments),
        status,
        ending,
        was_measured,
        tuple(left_over),
        next(failures, None),
    )
    return [combined([verdicts[i] for verdicts in by_process]) for i in range(len(plans))], run


def _rank(events: list[Event]) -> int | None:
    rank = events[0].get("rank")
    return int(rank) if rank and rank.isdigit() else None


def _verdicts(events: list[Event], plans: list[Plan]) -> list[Confirmation]:
    samples = (event for event in events if event["event"] == "sample")
    is_on_cuda = any(s[key][MEASURED_BYTES] for s in samples for key in ("kept", "freed"))
    return [
        replace(
            judge(events, index, plan, "cuda" if is_on_cuda else "cpu"),
            experiment="command",
            rank=_rank(events),
        )
        for index, plan in enumerate(plans)
    ]


def combined(verdicts: list[Confirmation]) -> Confirmation:
    if not verdicts:
        reason = "the command started no Python (3.9 or later) that reads PYTHONPATH"
        return Confirmation(Verdict.INCONCLUSIVE, "command", reason=reason)
    ordered = sorted(
        verdicts, key=lambda v: (_has_no_say(v), _PRECEDENCE.index(v.verdict), v.rank is None)
    )
    best: dict[int, Confirmation] = {}
    for verdict in ordered:
        if verdict.rank is not None:
            best.setdefault(verdict.rank, verdict)
    return replace(ordered[0], ranks=tuple(best[rank] for rank in sorted(best)))


def _has_no_say(verdict: Confirmation) -> int:
    """A process that hardly ran the line, as a launcher does not, says nothing of the others."""
    reason = verdict.reason or ""
    return 2 * ("never ran" in reason) + ("before the line ran" in reason or "in only" in reason)
