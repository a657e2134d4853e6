"""The `github` format: workflow commands, which become annotations on a pull request."""

from __future__ import annotations

from pathlib import Path

from leaklint.findings import Finding, Report
from leaklint.report.terminal import printable
from leaklint.report.wording import run_lines, shown_path, skipping, with_verdict

_IN_MESSAGES = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTIES = {**_IN_MESSAGES, ":": "%3A", ",": "%2C"}


def as_annotations(report: Report) -> str:
    failures = [
        _command("error", e.cause, file=_file(e.path), line=e.line, title="leaklint")
        for e in report.errors
    ]
    failures += [
        _command("warning", skipping(cell), file=_file(cell.path), title="leaklint")
        for cell in report.skipped_cells
    ]
    notes = [_command("notice", line, title="leaklint") for line in run_lines(report)]
    return "\n".join([*map(_annotation, report.findings), *failures, *notes])


def _annotation(finding: Finding) -> str:
    line, column, end_line, end_column = finding.span
    place: dict[str, object] = {}
    if finding.cell is None:  # a cell's lines are not the file's
        columns = {"col": column, "endColumn": end_column} if line == end_line else {}
        place = {"line": line, "endLine": end_line, **columns}
    level = finding.severity.value if finding.stands else "notice"
    text = f"{finding.code} {with_verdict(finding)}\nhelp: {finding.help}"
    return _command(
        level, text, file=_file(finding.path), **place, title=f"leaklint ({finding.code})"
    )


def _file(path: Path) -> str:
    return Path(shown_path(path)).as_posix()


def _command(level: str, message: str, **properties: object) -> str:
    pairs = (
        f"{key}={_escaped(str(value), _IN_PROPERTIES)}"
        for key, value in properties.items()
        if value
    )
    return f"::{level} {','.join(pairs)}::{_escaped(message, _IN_MESSAGES)}"


def _escaped(text: str, escapes: dict[str, str]) -> str:
    return printable(text.translate(str.maketrans(escapes)))
