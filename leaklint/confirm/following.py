"""The plan that repeats a finding's experiment on the fixed code, where the finding is gone."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from leaklint.confirm.plan import Plan, PlannedSite, Script
from leaklint.findings import Confirmation, Edit, Span, moved
from leaklint.report.wording import shown_path
from leaklint.source.notebook import read_notebook
from leaklint.source.text import decoded

Edits = dict[Path, list[Edit]]


def followed(plan: Plan, before: Confirmation, edits: Edits, contents: dict[Path, bytes]) -> Plan:
    scripts = [script for script in plan.scripts if shown_path(script.path) == before.script]
    return replace(
        plan,
        # A cached function's body may now run only once, so its cache is read on every iteration.
        kind="lasting" if plan.sites[0].site["expression"] else plan.kind,
        sites=[found for site in plan.sites if (found := _site(site, plan.kind, edits))],
        loop=_line(plan.loop, edits),
        scripts=[_script(script, contents) for script in scripts],
        recipe={"snippet": [before.snippet, before.turn]} if before.snippet else None,
        grew_in=_line(before.loop, edits),
        other_stores=[_line(store, edits) or store for store in plan.other_stores],
    )


def _moved(path: str, span: Span, edits: Edits) -> Span | None:
    own = edits.get(Path(path), ())
    return moved(span, [(edit.span.shifted(edit.lines_above), edit.content) for edit in own])


def _site(planned: PlannedSite, kind: str, edits: Edits) -> PlannedSite | None:
    for site in filter(None, (planned.site, planned.on_entry)):
        if span := _moved(site["path"], Span(*site["span"]), edits):
            # Any cycle that is left keeps the object just as well.
            attribute = None if kind == "cycle" else site["attribute"]
            return PlannedSite({**site, "span": span, "attribute": attribute}, None)
    return None


def _line(loop: str | None, edits: Edits) -> str | None:
    path, _, line = (loop or "").rpartition(":")
    start = _moved(path, Span(int(line), 1, int(line), 1), edits) if path else None
    return f"{path}:{start.line}" if start else loop


def _script(script: Script, contents: dict[Path, bytes]) -> Script:
    if script.notebook is None or script.path not in contents:
        return script
    text = decoded(script.path, contents[script.path])
    return replace(script, notebook=read_notebook(script.path, text))
