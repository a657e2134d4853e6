"""`--statistics`: how many findings each rule has."""

from __future__ import annotations

import json
from collections import Counter

from leaklint.findings import Report
from leaklint.report.wording import summary


def as_statistics(report: Report, as_json: bool) -> str:
    counts = Counter((finding.code, finding.name) for finding in report.findings)
    rows = sorted(counts.items(), key=lambda row: (-row[1], row[0]))
    if as_json:
        return json.dumps(
            [{"code": code, "name": name, "count": n} for (code, name), n in rows], indent=2
        )
    return "\n".join([*(f"{n:5}  {code}  {name}" for (code, name), n in rows), summary(report)])
