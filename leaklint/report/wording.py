"""Phrases that the formats share."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path

from leaklint.findings import Confirmation, Report, Verdict


def shown_path(path: Path) -> str:
    """Relative to the working folder where the file lies below it."""
    here = Path(os.getcwd())
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def counted(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def growth(confirmation: Confirmation) -> str:
    """What was measured, or why nothing was."""
    if confirmation.verdict is Verdict.INCONCLUSIVE:
        return confirmation.reason or ""
    if confirmation.verdict is Verdict.NOT_REPRODUCED:
        return "nothing piled up"
    if confirmation.verdict is Verdict.BOUNDED:
        return f"it stopped growing at {confirmation.level_bytes or 0:,} B"
    parts = [f"+{confirmation.bytes_per_turn or 0:,} B"]
    if confirmation.tensors_per_turn:
        parts[0] += f" in {counted(confirmation.tensors_per_turn, 'tensor')}"
    if confirmation.nodes_per_turn:
        parts.append(f"+{counted(confirmation.nodes_per_turn, 'graph node')}")
    source = "estimated" if confirmation.cuda_estimated else "measured"
    cuda = f"{confirmation.cuda_bytes_per_turn or 0:,} B on CUDA, {source}"
    until = ", until the cycle collector runs" if confirmation.verdict is Verdict.GC_DELAYED else ""
    return f"{' and '.join(parts)} a turn ({cuda}){until}"


def summary(report: Report) -> str:
    files = counted(report.files_checked, "file")
    failed = f" {counted(len(report.errors), 'error')}." if report.errors else ""
    if not report.findings:
        return f"No leaks found in {files}.{failed}"
    verdicts = Counter(f.confirmation.verdict for f in report.findings if f.confirmation)
    judged = ", ".join(f"{verdicts[v]} {v.value}" for v in Verdict if verdicts[v])
    return (
        f"{counted(len(report.findings), 'finding')} in {files}{judged and ': '}{judged}.{failed}"
    )
