"""Running the rules on one file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from leaklint.analysis.core.queries import session
from leaklint.catalogue import all_rules
from leaklint.checking.located import UNUSED_NOQA, finding_of, unused_noqa
from leaklint.checking.noqa import Noqa
from leaklint.checking.settings import Settings
from leaklint.errors import FileError, SkippedCell
from leaklint.facts.nodes import Function, Module
from leaklint.findings import Finding, Span
from leaklint.program.program import Program
from leaklint.rule import Leak, Rule

#: Is called with each finding, while the analyses that led to it can still be queried.
Observer = Callable[[Finding, Leak], None]


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)
    #: The codes of the rules that ran; None if the file could not be read, or has no Python cell.
    codes: list[str] | None = None
    #: The top-level imports that were looked for and not found.
    unresolved: list[str] = field(default_factory=list)
    skipped_cells: list[SkippedCell] = field(default_factory=list)


def examine(
    program: Program, path: Path, settings: Settings, noqa: bool, observer: Observer | None = None
) -> Outcome:
    try:
        module = program.load(path)
    except FileError as error:
        return Outcome(errors=[error])
    skipped = list(module.notebook.skipped if module.notebook else ())
    if module.notebook and len(skipped) == len(module.notebook.numbers):
        return Outcome(skipped_cells=skipped)
    comments, codes, errors = Noqa(module.text, by_line=noqa), [], []
    found: dict[Finding, Leak | None] = {}
    with session(program, module, hints=settings.hints):
        for rule in settings.rules(path):
            try:
                found.update(_run(rule, module, program, comments, settings))
                codes.append(rule.code)
            except FileError as error:  # libcst cannot place a finding
                errors.append(error)
                if not found:  # so that the file is not counted as checked and clean
                    return Outcome(errors=errors)
                break
            except Exception as error:
                cause = f"rule {rule.code} failed, which is a bug in the rule: {error!r}"
                errors.append(FileError(path, cause))
        if settings.report_unused_noqa and noqa:
            unused = comments.unused(codes, [rule.code for rule in all_rules()])
            found.update(dict.fromkeys(unused_noqa(module, span, code) for span, code in unused))
            codes.append(UNUSED_NOQA)
        findings = sorted(
            found, key=lambda finding: (finding.cell or 0, finding.span, finding.code)
        )
        for finding in findings:
            if observer and (leak := found[finding]):
                observer(finding, leak)
    return Outcome(findings, errors, codes, program.file_system.unresolved(), skipped)


def _is_a_test(module: Module) -> bool:
    """Return whether a file is a test. Its name is not enough: `test_model.py` may evaluate a model."""
    if {"test", "tests"}.isdisjoint(module.path.parts[-4:-1]):
        return False
    names = [module.path.stem, *(function.name for function in module.find(Function))]
    return any(name.startswith("test") or name.endswith("_test") for name in names)


def _as_in_a_test(leak: Leak) -> Leak:
    return replace(leak, missing_link=leak.missing_link or "it is in a test, which may soon end")


def _run(
    rule: Rule, module: Module, program: Program, comments: Noqa, settings: Settings
) -> dict[Finding, Leak]:
    by_place: dict[Span, Leak] = {}
    leaks = map(_as_in_a_test, rule.check(module)) if _is_a_test(module) else rule.check(module)
    for leak in sorted(leaks, key=lambda leak: leak.missing_link is not None):
        if leak.missing_link is None or settings.hints.possible:
            by_place.setdefault(program.span(leak.node), leak)
    return {
        finding_of(rule, leak, program): leak
        for span, leak in by_place.items()
        if not comments.silences(rule.code, span.line)
        and (leak.missing_link is None or settings.keeps_possible)
        and not _is_silenced_where_stored(leak, rule, comments, program)
    }


def _is_silenced_where_stored(leak: Leak, rule: Rule, own: Noqa, program: Program) -> bool:
    """Return whether the storing line has a `noqa`, which also covers every call that feeds it."""
    kept = leak.stored_at
    if kept is None or "noqa" not in kept.module.text:
        return False
    comments = own if kept.module is leak.node.module else Noqa(kept.module.text, by_line=True)
    return comments.silences(rule.code, program.span(kept).line)
