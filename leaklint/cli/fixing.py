"""The `--fix` or `--diff` part of a run."""

from __future__ import annotations

import argparse
from pathlib import Path

from leaklint.checking.engine import Checker
from leaklint.cli.confirming import Confirming
from leaklint.findings import Report
from leaklint.fix.draft import Draft
from leaklint.fix.patch import patch
from leaklint.fix.proof import Prover
from leaklint.fix.rounds import Fixer, written
from leaklint.report.streams import write_bytes


def fixed(
    first: Report,
    options: argparse.Namespace,
    checker: Checker,
    confirming: Confirming | None,
    piped: dict[Path, bytes],
) -> Report:
    """Write the fixed files, the patch or the fixed input, and report what is left."""
    prover = Prover(confirming.confirmer, confirming.add_verdicts) if confirming else None
    fixer = Fixer(checker.check_again, options.unsafe_fixes, prover)
    fixer.drafts = {path: Draft(path, data, data) for path, data in piped.items()}
    report = fixer.fix(first)
    changed = [draft for _, draft in sorted(fixer.drafts.items()) if draft.data != draft.original]
    if options.diff:
        write_bytes(b"".join(patch(draft.path, draft.original, draft.data) for draft in changed))
        report.is_a_trial = True
    elif piped:
        write_bytes(b"".join(fixer.drafts[path].data for path in piped))
    else:
        report = written(changed, first, report)
    return report
