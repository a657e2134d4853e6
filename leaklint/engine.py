"""Checking files: the one entry point of the command, the flake8 plugin and the Python API."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from leaklint.analysis.session import Hints, session
from leaklint.baseline import BaselineFinder
from leaklint.catalogue import all_rules, load_errors
from leaklint.errors import FileError
from leaklint.facts.nodes import Module
from leaklint.findings import Finding, Report, Span
from leaklint.located import UNUSED_NOQA, finding_of, unused_noqa
from leaklint.noqa import Noqa
from leaklint.program.program import Program
from leaklint.rule import Leak, Rule
from leaklint.settings import Selection, Settings, SettingsFinder
from leaklint.source.discovery import source_files
from leaklint.source.environment import named_environment
from leaklint.source.gitignore import GitIgnore
from leaklint.stack import with_deep_stack

#: Told of each finding while the analyses that led to it can still be asked.
Observer = Callable[[Finding, Leak], None]


def check(
    paths: Iterable[str | os.PathLike[str]],
    *,
    select: Iterable[str] | None = None,
    ignore: Iterable[str] = (),
    isolated: bool = False,
    python: str | None = None,
) -> Report:
    """Check files and folders, as the command does. Nothing is imported or run."""
    flags = Selection(None if select is None else tuple(select), ignore=tuple(ignore))
    program = Program(named_environment(python) if python else None)
    baselines = BaselineFinder(None, is_searched=not isolated)
    return Checker(program, SettingsFinder(flags, isolated), baselines).check_paths(paths)


class Checker:
    def __init__(
        self,
        program: Program,
        settings: SettingsFinder,
        baselines: BaselineFinder | None,
        observer: Observer | None = None,
    ) -> None:
        self._program, self._settings = program, settings
        self._baselines, self._observer = baselines, observer
        #: The codes that each file has been checked for.
        self.checked: dict[Path, list[str]] = {}

    def check_paths(
        self, paths: Iterable[str | os.PathLike[str]], force_exclude: bool = False
    ) -> Report:
        report = Report(errors=load_errors())
        files = [file for path in paths for file in self._files(Path(path), force_exclude, report)]

        def check_all() -> None:
            for file in sorted(set(files)):
                self._check(file, None, report, noqa=True)

        with_deep_stack(check_all)
        return report

    def check_text(self, path: Path, text: str, *, noqa: bool, force_exclude: bool) -> Report:
        """Check text in place of a file. flake8 applies each line's `# noqa` itself."""
        report, path = Report(errors=load_errors()), Path(os.path.abspath(path))
        if not (force_exclude and self._is_excluded(path)):
            with_deep_stack(lambda: self._check(path, text, report, noqa))
        return report

    def _files(self, named: Path, force_exclude: bool, report: Report) -> Iterator[Path]:
        path = Path(os.path.abspath(named))
        is_excluded = self._is_excluded(path)
        if force_exclude and is_excluded:
            return
        if not os.path.isdir(path):
            yield path
            return
        git = GitIgnore(path) if self._settings.of(path).respect_gitignore else None

        def is_skipped(inner: Path) -> bool:
            # An excluded folder that is asked for by name is wanted, with its content.
            return (not is_excluded and self._is_excluded(inner)) or bool(
                git and git.ignores(inner)
            )

        yield from source_files(path, (".py", ".ipynb"), is_skipped, report.errors.append)

    def _is_excluded(self, path: Path) -> bool:
        return self._settings.of(path.parent).excludes(path)

    def _check(self, path: Path, text: str | None, report: Report, noqa: bool) -> None:
        settings = self._settings.of(path.parent)
        baseline = self._baselines.of(path.parent, settings) if self._baselines else None
        try:
            module = self._program.load(path, text)
        except FileError as error:
            report.errors.append(error)
            return
        report.files_checked += 1
        hints = Hints(settings.detach_functions, settings.no_grad_functions)
        with session(self._program, module, hints=hints):
            found = self._unsilenced(module, settings, report, noqa)
            findings = sorted(
                found, key=lambda finding: (finding.cell or 0, finding.span, finding.code)
            )
            new = baseline.without_accepted(findings) if baseline else findings
            report.accepted += len(findings) - len(new)
            report.findings += new
            for finding in new:
                if self._observer and (leak := found[finding]):
                    self._observer(finding, leak)

    def _unsilenced(
        self, module: Module, settings: Settings, report: Report, noqa: bool
    ) -> dict[Finding, Leak | None]:
        comments, codes = Noqa(module.text, by_line=noqa), []
        found: dict[Finding, Leak | None] = {}
        for rule in settings.rules(module.path):
            try:
                found.update(self._run(rule, module, comments))
                codes.append(rule.code)
            except Exception as error:
                cause = f"rule {rule.code} failed, which is a bug in the rule: {error!r}"
                report.errors.append(FileError(module.path, cause))
        if settings.report_unused_noqa and noqa:
            unused = comments.unused(codes, [rule.code for rule in all_rules()])
            found.update(dict.fromkeys(unused_noqa(module, span, code) for span, code in unused))
            codes.append(UNUSED_NOQA)
        self.checked[module.path] = codes
        return found

    def _run(self, rule: Rule, module: Module, comments: Noqa) -> dict[Finding, Leak]:
        by_place: dict[Span, Leak] = {}
        for leak in rule.check(module):
            by_place.setdefault(self._program.span(leak.node), leak)
        return {
            finding_of(rule, leak, self._program): leak
            for span, leak in by_place.items()
            if not comments.silences(rule.code, span.line)
        }
