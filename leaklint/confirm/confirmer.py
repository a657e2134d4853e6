"""Gives each finding a verdict: by its script if that runs, and else by a made-up snippet."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from leaklint.confirm.child import CannotRun, Interpreter, Limits
from leaklint.confirm.judge import judge
from leaklint.confirm.plan import Plan, Script, plan_for
from leaklint.findings import Confirmation, Finding, Verdict
from leaklint.report.wording import counted, shown_path
from leaklint.rule import Leak
from leaklint.source.project import Project

_MAX_WORKERS = 4
_ADVICE = "to settle it, run --confirm on a short script that reaches this line in a loop"


class Confirmer:
    def __init__(self, device: str, limits: Limits, tell: Callable[[str], None]) -> None:
        self._device, self._limits, self._tell = device, limits, tell
        self._plans: dict[Finding, Plan] = {}
        self._verdicts: dict[Finding, Confirmation] = {}
        #: Why each experiment so far has failed to settle a finding.
        self._obstacles: dict[Finding, list[str]] = {}

    def plan(self, finding: Finding, leak: Leak) -> None:
        if plan := plan_for(leak):
            self._plans[finding] = plan

    def confirm(self, findings: list[Finding]) -> list[Finding]:
        by_python: dict[Path, list[Finding]] = {}
        for finding, plan in self._plans.items():
            by_python.setdefault(plan.environment.python, []).append(finding)
        for python, group in by_python.items():
            try:
                self._confirm_in(python, group)
            except CannotRun as error:
                self._tell(f"warning: {error}")
                failed = Confirmation(Verdict.INCONCLUSIVE, reason=str(error))
                self._verdicts = dict.fromkeys(group, failed) | self._verdicts
        unplanned = Confirmation(Verdict.INCONCLUSIVE, reason="its rule names nothing to measure")
        return [replace(f, confirmation=self._verdicts.get(f, unplanned)) for f in findings]

    def _confirm_in(self, python: Path, findings: list[Finding]) -> None:
        self._tell(f"confirming {counted(len(findings), 'finding')} with {shown_path(python)} ...")
        interpreter = Interpreter(python, self._device, self._limits)
        workers = min(os.cpu_count() or 1, _MAX_WORKERS) if interpreter.device == "cpu" else 1
        # The interpreter closes first, which ends the runs that the pool would wait for.
        with ThreadPoolExecutor(workers) as pool, contextlib.closing(interpreter):
            for attempt in range(max(len(self._plans[finding].scripts) for finding in findings)):
                by_script: dict[Script, list[Finding]] = {}
                for finding in self._unsettled(findings):
                    for script in self._plans[finding].scripts[attempt : attempt + 1]:
                        by_script.setdefault(script, []).append(finding)
                list(pool.map(lambda item: self._run_script(interpreter, *item), by_script.items()))
            list(pool.map(lambda f: self._run_snippet(interpreter, f), self._unsettled(findings)))

    def _unsettled(self, findings: list[Finding]) -> list[Finding]:
        return [finding for finding in findings if finding not in self._verdicts]

    def _run_script(
        self, interpreter: Interpreter, script: Script, findings: list[Finding]
    ) -> None:
        plans = [self._plans[finding] for finding in findings]
        package = script.project.module_name(script.path).rpartition(".")[0]
        job = _job(plans, script.project, script.path.parent)
        events = interpreter.run({**job, "script": str(script.path), "package": package or None})
        name = shown_path(script.path)
        for index, finding in enumerate(findings):
            result = judge(events, index, plans[index], interpreter.device)
            if result.verdict is Verdict.INCONCLUSIVE:
                self._obstacles.setdefault(finding, []).append(f"in {name}, {result.reason}")
            else:
                self._verdicts[finding] = replace(result, experiment="program", script=name)

    def _run_snippet(self, interpreter: Interpreter, finding: Finding) -> None:
        plan, obstacles = self._plans[finding], self._obstacles.get(finding, [])
        result = Confirmation(
            Verdict.INCONCLUSIVE, "program" if obstacles else None, interpreter.device
        )
        if plan.recipe and plan.recipe["targets"]:
            job = _job([plan], plan.project, plan.project.root)
            events = interpreter.run(
                {**job, "script": None, "package": None, "recipe": plan.recipe}
            )
            result = replace(judge(events, 0, plan, interpreter.device), experiment="synthetic")
            if made := next((event for event in events if event["event"] == "snippet"), None):
                result = replace(result, snippet=made["source"], turn=made["turn"])
            if result.verdict is Verdict.NOT_REPRODUCED and plan.kind in (
                "graph",
                "values",
                "gradient",
            ):
                reason = "nothing piled up, but the graph may come from real inputs"
                result = Confirmation(
                    Verdict.INCONCLUSIVE, "synthetic", result.device, reason=reason
                )
        if result.verdict is Verdict.INCONCLUSIVE:
            made_up = [f"in a made-up snippet, {result.reason}"] if result.reason else []
            reasons = [*obstacles, *made_up] or ["no script leads here, and no snippet can"]
            result = replace(result, reason="; ".join([*reasons, _ADVICE]))
        else:
            result = replace(result, notes=(*result.notes, *obstacles))
        self._verdicts[finding] = result


def _job(plans: list[Plan], project: Project, folder: Path) -> dict[str, Any]:
    here = Path.cwd()
    working = [here, folder] if folder.is_relative_to(here) else [folder]
    roots = [root for root in project.import_roots if root.is_dir()]
    return {
        "findings": [{"kind": plan.kind, "sites": plan.sites} for plan in plans],
        # A site-packages in front of the standard library could shadow it.
        "import_roots": [] if _is_on_path(project, plans[0]) else [*map(str, roots)],
        "own_folders": [] if project.is_installed else [*map(str, roots)],
        "working_folders": [str(path) for path in dict.fromkeys(working)],
    }


def _is_on_path(project: Project, plan: Plan) -> bool:
    return project.is_installed and project.root.resolve() in plan.environment.import_roots
