"""Gives each finding a verdict: by its script if that runs, and else by a made-up snippet."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from leaklint.confirm.child import CannotRun, Interpreter, Limits
from leaklint.confirm.command import Command
from leaklint.confirm.following import Edits, followed
from leaklint.confirm.judge import judge
from leaklint.confirm.observer import observe
from leaklint.confirm.plan import Plan, Script, import_roots, plan_for
from leaklint.confirm.probe import kinds
from leaklint.confirm.repro import write_repro
from leaklint.findings import CommandRun, Confirmation, Finding, Verdict
from leaklint.report.progress import Progress
from leaklint.report.wording import shown_path
from leaklint.rule import Leak
from leaklint.source.project import Project

_MAX_WORKERS = 4


class Confirmer:
    def __init__(
        self,
        device: str,
        limits: Callable[[Path, int], Limits],
        tell: Callable[[str], None],
        runs_to_the_end: bool = False,
    ) -> None:
        """A run stops once its verdicts are clear, unless it has to show that the code works."""
        self._runs_to_the_end = runs_to_the_end
        #: What is run in place of these files.
        self.contents: dict[Path, bytes] = {}
        self._device, self._limits, self._tell = device, limits, tell
        self._plans: dict[Finding, Plan] = {}
        self._verdicts: dict[Finding, Confirmation] = {}
        #: Why each experiment so far has failed to settle a finding.
        self._obstacles: dict[Finding, list[str]] = {}
        self._progress, self._workers = Progress("", 0), 1

    def plan(self, finding: Finding, leak: Leak) -> None:
        if plan := plan_for(leak):
            self._plans[finding] = plan

    def followed(self, finding: Finding, edits: Edits) -> Finding:
        """A stand-in, for which a judged finding's experiment is repeated on the fixed code."""
        assert finding.confirmation is not None
        stand_in = replace(finding, fix=None)
        plan = self._plans[finding]
        self._plans[stand_in] = followed(plan, finding.confirmation, edits, self.contents)
        return stand_in

    def confirm(self, findings: list[Finding]) -> list[Finding]:
        self._verdicts, self._obstacles = {}, {}
        by_python: dict[tuple[Path, bool], list[Finding]] = {}
        for finding, plan in self._planned(findings).items():
            by_python.setdefault((plan.environment.python, plan.uses_torch), []).append(finding)
        for (python, uses_torch), group in by_python.items():
            try:
                self._confirm_in(python, uses_torch, group)
            except CannotRun as error:
                self._tell(f"warning: {error}")
                failed = Confirmation(Verdict.INCONCLUSIVE, reason=str(error))
                self._verdicts = dict.fromkeys(group, failed) | self._verdicts
        return self._with_verdicts(findings)

    def confirm_in_command(
        self, findings: list[Finding], command: Command, folders: list[Path]
    ) -> tuple[list[Finding], CommandRun]:
        plans = self._planned(findings)
        verdicts, run = observe(command, list(plans.values()), folders, self._sources)
        for (finding, plan), result in zip(plans.items(), verdicts, strict=True):
            reason = result.reason and f"{result.reason}; {_advice(finding, plan)}"
            self._verdicts[finding] = replace(result, reason=reason)
        return self._with_verdicts(findings), run

    def write_repros(self, findings: list[Finding], folder: Path) -> list[Path]:
        judged = self._planned(findings).items()
        return [path for finding, plan in judged if (path := write_repro(folder, finding, plan))]

    def _planned(self, findings: list[Finding]) -> dict[Finding, Plan]:
        return {finding: self._plans[finding] for finding in findings if finding in self._plans}

    @property
    def _sources(self) -> dict[str, str]:
        """As JSON can carry bytes."""
        return {str(path): data.decode("latin-1") for path, data in self.contents.items()}

    def _job(self, plans: list[Plan], project: Project, folder: Path) -> dict[str, Any]:
        here = Path.cwd()
        working = [here, folder] if folder.is_relative_to(here) else [folder]
        roots = [*map(str, import_roots(project, plans[0].environment))]
        return {
            "findings": [plan.for_probe for plan in plans],
            "import_roots": roots,
            "own_folders": [] if project.is_installed else roots,
            "working_folders": [str(path) for path in dict.fromkeys(working)],
            "sources": self._sources,
            "runs_to_the_end": self._runs_to_the_end,
        }

    def _with_verdicts(self, findings: list[Finding]) -> list[Finding]:
        unplanned = Confirmation(Verdict.INCONCLUSIVE, reason="its rule names nothing to measure")
        judged = {f: replace(f, confirmation=self._verdicts.get(f, unplanned)) for f in findings}
        self._plans |= {judged[finding]: plan for finding, plan in self._planned(findings).items()}
        return [judged[finding] for finding in findings]

    def _confirm_in(self, python: Path, uses_torch: bool, findings: list[Finding]) -> None:
        with Progress("confirming", len(findings)) as self._progress:
            self._run_all(Interpreter(python, self._device, uses_torch), findings)

    def _run_all(self, interpreter: Interpreter, findings: list[Finding]) -> None:
        most = min(os.cpu_count() or 1, _MAX_WORKERS, len(findings))
        self._workers = most if interpreter.device == "cpu" else 1
        # The interpreter closes first, which ends the runs that the pool would wait for.
        with ThreadPoolExecutor(self._workers) as pool, contextlib.closing(interpreter):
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
        job = self._job(plans, script.project, script.path.parent)
        cells = script.notebook and {"text": script.notebook.text, "marks": script.notebook.marks}
        job |= {"script": str(script.path), "package": package or None, "notebook": cells}
        events = interpreter.run(job, self._limits(findings[0].path, self._workers))
        name = shown_path(script.path)
        for index, finding in enumerate(findings):
            result = judge(events, index, plans[index], interpreter.device)
            if result.verdict is Verdict.INCONCLUSIVE and not plans[index].grew_in:
                self._obstacles.setdefault(finding, []).append(f"in {name}, {result.reason}")
            else:
                self._verdicts[finding] = replace(result, experiment="program", script=name)
                self._progress.advance()

    def _run_snippet(self, interpreter: Interpreter, finding: Finding) -> None:
        plan, obstacles = self._plans[finding], self._obstacles.get(finding, [])
        result = Confirmation(
            Verdict.INCONCLUSIVE, "program" if obstacles else None, interpreter.device
        )
        if plan.recipe:
            job = self._job([plan], plan.project, plan.project.root)
            job |= {"script": None, "package": None, "recipe": plan.recipe}
            events = interpreter.run(job, self._limits(finding.path, self._workers))
            result = replace(judge(events, 0, plan, interpreter.device), experiment="synthetic")
            if made := next((event for event in events if event["event"] == "snippet"), None):
                result = replace(result, snippet=made["source"], turn=made["turn"])
            may_lack_a_graph = plan.kind in kinds.OF_GRAPHS and not plan.grew_in
            if result.verdict is Verdict.NOT_REPRODUCED and may_lack_a_graph:
                reason = "nothing piled up, but the graph may come from real inputs"
                result = Confirmation(
                    Verdict.INCONCLUSIVE, "synthetic", result.device, reason=reason
                )
        if result.verdict is Verdict.INCONCLUSIVE:
            made_up = [f"in a made-up snippet, {result.reason}"] if result.reason else []
            reasons = [*obstacles, *made_up] or ["no script leads here, and no snippet can"]
            result = replace(result, reason="; ".join([*reasons, _advice(finding, plan)]))
        else:
            result = replace(result, notes=(*result.notes, *obstacles))
        self._verdicts[finding] = result
        self._progress.advance()


def _advice(finding: Finding, plan: Plan) -> str:
    script = (
        shlex.quote(shown_path(plan.scripts[0].path)) + " ARGUMENTS"
        if plan.scripts
        else "YOUR_SCRIPT.py"
    )
    if finding.cell is not None:
        return (
            "to settle it, make the notebook run from top to bottom, and reach this line in a loop"
        )
    command = f"leaklint --confirm {shlex.quote(shown_path(finding.path))} -- python {script}"
    return f"to settle it, use a run that reaches this line in a loop: `{command}`"
