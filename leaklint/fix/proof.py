"""Under `--confirm`, a fix is kept only if the same experiment shows the growth gone."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from leaklint.confirm.confirmer import Confirmer
from leaklint.confirm.judge import GROWING
from leaklint.findings import Confirmation, Edit, Finding, Fixed, Report, Verdict
from leaklint.report.wording import growth

#: A right fix need not reach zero: a list of small copies grows too.
_SHARE_LEFT = 0.1


class Prover:
    def __init__(self, confirmer: Confirmer, confirm: Callable[[Report], None]) -> None:
        self._confirmer, self._confirm = confirmer, confirm

    def objection(self, finding: Finding) -> str | None:
        is_growing = finding.confirmation and finding.confirmation.verdict in GROWING
        return None if is_growing else "no growth was measured for it to remove"

    def measured(
        self,
        batch: list[Finding],
        edits: dict[Path, list[Edit]],
        contents: dict[Path, bytes],
        report: Report,
    ) -> list[Fixed]:
        """One run judges both the fixes and the findings that are left, which `report` gets."""
        self._confirmer.contents = contents
        left = len(report.findings)
        report.findings += [self._confirmer.followed(finding, edits) for finding in batch]
        self._confirm(report)
        report.findings, after = report.findings[:left], report.findings[left:]
        return [Fixed(f, other.confirmation) for f, other in zip(batch, after, strict=True)]

    def has_broken(self, fixed: Fixed) -> bool:
        """Whether the run now ends badly, other than as it did before or for want of time."""
        before, after = _both(fixed)
        failure = after.failure or ""
        is_as_before = re.sub(r"\d+", "", failure) == re.sub(r"\d+", "", before.failure or "")
        return bool(failure) and not is_as_before and "--time-limit" not in failure

    def complaint(self, fixed: Fixed) -> str | None:
        before, after = _both(fixed)
        if self.has_broken(fixed):
            return f"with it, {after.failure}"
        if after.verdict is Verdict.INCONCLUSIVE:
            return f"it could not be measured: {after.reason}"
        is_small = (after.bytes_per_turn or 0) < (before.bytes_per_turn or 0) * _SHARE_LEFT
        if after.verdict in GROWING and (after.nodes_per_turn or not is_small):
            return f"with it, memory still grows: {growth(after)}"
        return None


def _both(fixed: Fixed) -> tuple[Confirmation, Confirmation]:
    assert fixed.finding.confirmation and fixed.after
    return fixed.finding.confirmation, fixed.after
