"""Checking files: the one entry point of the command, the flake8 plugin and the Python API."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from leaklint.analysis.session import session
from leaklint.errors import FileError
from leaklint.facts.nodes import Module, Node
from leaklint.findings import Finding, Related, Report
from leaklint.noqa import Noqa
from leaklint.program.program import Program
from leaklint.rule import Leak, Rule
from leaklint.settings import SettingsFinder
from leaklint.source.discovery import python_files
from leaklint.source.environment import named_environment
from leaklint.stack import with_deep_stack

_MAX_RELATED = 5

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
    settings = SettingsFinder(None if select is None else list(select), list(ignore), isolated)
    program = Program(named_environment(python) if python else None)
    return Checker(program, settings).check_paths(paths)


class Checker:
    def __init__(
        self, program: Program, settings: SettingsFinder, observer: Observer | None = None
    ) -> None:
        self._program, self._settings, self._observer = program, settings, observer

    def check_paths(
        self, paths: Iterable[str | os.PathLike[str]], force_exclude: bool = False
    ) -> Report:
        report = Report()
        files = [file for path in paths for file in self._files(Path(path), force_exclude, report)]

        def check_all() -> None:
            for file in sorted(set(files)):
                self._check(file, None, report, noqa=True)

        with_deep_stack(check_all)
        return report

    def check_text(self, path: Path, text: str) -> Report:
        """Check text in place of a file, for a front end that applies `# noqa` itself."""
        report, path = Report(), Path(os.path.abspath(path))
        if not self._is_excluded(path):
            with_deep_stack(lambda: self._check(path, text, report, noqa=False))
        return report

    def _files(self, named: Path, force_exclude: bool, report: Report) -> Iterator[Path]:
        path = Path(os.path.abspath(named))
        if force_exclude and self._is_excluded(path):
            return
        if not os.path.isdir(path):
            yield path
        elif self._is_excluded(path):  # asked for by name, so its content is wanted
            yield from python_files(path, on_error=report.errors.append)
        else:
            yield from python_files(path, self._is_excluded, report.errors.append)

    def _is_excluded(self, path: Path) -> bool:
        return self._settings.of(path.parent).excludes(path)

    def _check(self, path: Path, text: str | None, report: Report, noqa: bool) -> None:
        rules = self._settings.of(path.parent).rules()
        try:
            module = self._program.load(path, text)
        except FileError as error:
            report.errors.append(error)
            return
        report.files_checked += 1
        found: dict[object, tuple[Finding, Leak]] = {}
        with session(self._program, module):
            for rule in rules:
                try:
                    for leak in rule.check(module):
                        finding = self._finding(rule, leak, module)
                        found.setdefault((finding.span, rule.code), (finding, leak))
                except Exception as error:
                    cause = f"rule {rule.code} failed, which is a bug in the rule: {error!r}"
                    report.errors.append(FileError(path, cause))
            comments = Noqa(module.text if noqa and found else "")
            for finding, leak in sorted(found.values(), key=lambda pair: pair[0].span):
                if not comments.silences(finding.code, finding.line):
                    report.findings.append(finding)
                    if self._observer:
                        self._observer(finding, leak)

    def _finding(self, rule: Rule, leak: Leak, module: Module) -> Finding:
        span = self._program.span(leak.node)
        places = {self._line(leak.node)}
        related: list[Related] = []
        for node, message in leak.evidence:
            if node is not None and (line := self._line(node)) not in places:
                places.add(line)
                related.append(Related(node.module.path, self._program.span(node), message))
        source = module.text.split("\n")[span.line - 1]
        return Finding(
            rule.code,
            rule.name,
            leak.severity or rule.severity,
            module.path,
            span,
            leak.message,
            leak.help,
            tuple(related[:_MAX_RELATED]),
            source,
        )

    def _line(self, node: Node) -> tuple[Path, int]:
        return node.module.path, self._program.span(node).line
