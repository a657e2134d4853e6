"""Each file's outcome, cached with all that it depended on: other files, imports and searches."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any

from leaklint.catalogue import all_rules
from leaklint.errors import FileError
from leaklint.examination import Observer, Outcome, examine
from leaklint.findings import Edit, Finding, Fix, Related, Severity, Span
from leaklint.program.program import MAX_NODES, Program
from leaklint.program.world import written
from leaklint.settings import Settings, SettingsFinder
from leaklint.store import code_digest


class Results:
    def __init__(self, program: Program, settings: SettingsFinder, noqa: bool = True) -> None:
        self.program, self.settings, self._noqa = program, settings, noqa
        self.max_nodes = MAX_NODES

    def cached(self, path: Path) -> Outcome | None:
        store = self.program.store
        data = store.get(self._key(path, self.settings.of(path.parent))) if store else None
        if data is None:
            return None
        try:
            questions, fingerprint, *outcome = json.loads(data)
            is_current = self.program.world.fingerprint(questions) == fingerprint
            return _outcome(path, *outcome) if is_current else None
        except (ValueError, TypeError, LookupError, AttributeError):
            return None

    def computed(self, path: Path, observer: Observer | None = None) -> Outcome:
        program, settings = self.program, self.settings.of(path.parent)
        program.begin_file(self.max_nodes)
        outcome = examine(program, path, settings, self._noqa, observer)
        has_a_rule_failed = outcome.errors and outcome.codes is not None
        if program.store and not has_a_rule_failed:
            questions = sorted(map(written, program.world.asked))
            entry = [
                questions,
                program.world.fingerprint(questions),
                [astuple(finding) for finding in outcome.findings],
                [(error.cause, error.line) for error in outcome.errors],
                outcome.codes,
                outcome.unresolved,
            ]
            program.store.put(self._key(path, settings), json.dumps(entry, default=str).encode())
        return outcome

    def _key(self, path: Path, settings: Settings) -> str:
        chosen = [rule.code for rule in settings.rules(path)]
        options = settings.detach_functions, settings.no_grad_functions, settings.report_unused_noqa
        how = self._noqa, self.program.screens, str(self.program.environment(path).python)
        return f"result {path} {_rules_digest()} {chosen} {options} {how}"


@cache
def _rules_digest() -> str:
    """Of all that are installed, since LK110 runs them all."""
    packages = {sys.modules[rule.check.__module__.partition(".")[0]] for rule in all_rules()}
    files = (package.__file__ or "" for package in packages)
    places = (os.path.dirname(f) if f.endswith("__init__.py") else f for f in files)
    return " ".join(sorted(map(code_digest, places)))


def _outcome(
    path: Path,
    findings: list[Any],
    errors: list[Any],
    codes: list[str] | None,
    unresolved: list[str],
) -> Outcome:
    failures = [FileError(path, cause, line) for cause, line in errors]
    return Outcome([_finding(*fields) for fields in findings], failures, codes, unresolved)


def _finding(
    code: str, name: str, severity: str, path: str, span: list[int], *rest: Any
) -> Finding:
    message, advice, related, source, _, cell, scope, fingerprint, fix, _ = rest
    places = tuple(Related(Path(file), Span(*place), *more) for file, place, *more in related)
    if fix:
        description, caveat, edits, made_for = fix
        placed = tuple(Edit(Span(*place), *more) for place, *more in edits)
        fix = Fix(description, caveat, placed, made_for)
    return Finding(
        *(code, name, Severity(severity), Path(path), Span(*span), message, advice, places, source),
        cell=cell,
        scope=scope,
        fingerprint=fingerprint,
        fix=fix,
    )
