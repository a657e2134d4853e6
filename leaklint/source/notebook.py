"""A Jupyter notebook as one module, with a map back to its cells."""

from __future__ import annotations

import json
import re
import textwrap
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leaklint.errors import FileError

#: The statement that stands before each cell's code: a string, so that running it does nothing.
CELL_MARK, TIMED_CELL_MARK = "<cell>", "<timed cell>"

_TIMING_MAGICS = frozenset({"time", "timeit", "prun"})
_PYTHON_CELL_MAGICS = _TIMING_MAGICS | {"capture", "debug"}
_ESCAPE = re.compile(r"[%!?]|[\w.*]+\?{1,2}\s*$|(pip|conda|cd|ls|mkdir|cat|env|run)\s+[\w\-/~]")
_ASSIGNED_ESCAPE = re.compile(r"([\w.,\s\[\]]+=\s*)[%!]")
_TIMED_STATEMENT = re.compile(r"%time (?!-|(for|while|with|if|try|def|class)\b)")
_TOKEN = re.compile(r"""\\.|#.*|\"\"\"|'''|["'()\[\]{}]""")


@dataclass(frozen=True)
class Notebook:
    text: str
    #: The same lines as they are in the cells, magics included.
    written: tuple[str, ...] = ()
    #: For each code cell, the line of its mark, and its number among all cells.
    marks: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()

    def place(self, line: int) -> tuple[int, int]:
        """The cell that a line of the text is in, and the line within it. Both count from 1."""
        index = max(bisect_right(self.marks, line) - 1, 0)
        return self.numbers[index], max(line - self.marks[index], 1)

    def lines_of(self, cell: int) -> tuple[str, ...]:
        index = self.numbers.index(cell)
        return self.written[self.marks[index] : (*self.marks, len(self.written) + 1)[index + 1] - 1]


def read_notebook(path: Path, content: str) -> Notebook:
    """One in another language has no text."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"is not a valid notebook: {error}") from error
    cells = document.get("cells") if isinstance(document, dict) else None
    if not isinstance(cells, list) or not all(isinstance(cell, dict) for cell in cells):
        raise FileError(path, "is not a notebook of format 4: it has no list of cells")
    lines: list[str] = []
    written: list[str] = []
    marks, numbers = [], []
    for number, cell in enumerate(cells if _is_python(document) else (), 1):
        if cell.get("cell_type") == "code" and _field(cell, "metadata", "vscode", "languageId") in (
            None,
            "python",
        ):
            source = _lines(path, number, cell.get("source", ""))
            mark, code = _as_python(source)
            marks.append(len(lines) + 1)
            numbers.append(number)
            lines += [repr(mark), *code]
            written += ["", *source]
    return Notebook("\n".join(lines) + "\n", tuple(written), tuple(marks), tuple(numbers))


def _field(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _is_python(document: dict[str, Any]) -> bool:
    language = _field(document, "metadata", "language_info", "name")
    language = language or _field(document, "metadata", "kernelspec", "language") or "python"
    return "python" in str(language).lower()


def _lines(path: Path, number: int, source: object) -> list[str]:
    parts = [source] if isinstance(source, str) else source
    if not isinstance(parts, list) or not all(isinstance(part, str) for part in parts):
        raise FileError(path, f"is not a valid notebook: the source of cell {number} is not text")
    text = "".join(parts).encode(errors="replace").decode()  # JSON can hold half a character
    return re.split(r"\r\n?|\n", text)


def _as_python(source: list[str]) -> tuple[str, list[str]]:
    """The cell's mark, and its lines with IPython's own syntax taken out."""
    lines, mark = textwrap.dedent("\n".join(source)).split("\n"), CELL_MARK
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if magic := re.match(r"%%(\w*)", lines[first]):
        if magic[1] not in _PYTHON_CELL_MAGICS:
            return mark, [""] * len(lines)
        mark = TIMED_CELL_MARK if magic[1] in _TIMING_MAGICS else mark
    code, state, in_escape = [], _LineState(), False
    for line in lines:
        replaced = "" if in_escape else _without_escape(line) if state.starts_statement else line
        in_escape = (in_escape or replaced != line) and line.endswith("\\")
        code.append(replaced)
        state.read(replaced)
    return mark, code


def _without_escape(line: str) -> str:
    statement = line.lstrip()
    indent = line[: len(line) - len(statement)]
    if _TIMED_STATEMENT.match(statement):
        return f"{indent}if 1: {statement[6:]}"  # as wide as the magic, so columns stay
    if assigned := _ASSIGNED_ESCAPE.match(statement):
        return f"{indent}{assigned[1]}[]"
    is_escape = _ESCAPE.match(statement) and not re.match(r"\w+\s+(if|in|and|or|is)\b", statement)
    return f"{indent}pass" if is_escape or statement.startswith("from __future__") else line


class _LineState:
    """Tells a magic from a line that merely starts with `%` inside brackets or a string."""

    def __init__(self) -> None:
        self._depth, self._quote, self._is_continued = 0, "", False

    @property
    def starts_statement(self) -> bool:
        return not (self._depth or self._quote or self._is_continued)

    def read(self, line: str) -> None:
        position = 0
        while found := _TOKEN.search(line, position):
            token, position = found[0], found.end()
            if self._quote:
                if token.startswith(self._quote):
                    position, self._quote = found.start() + len(self._quote), ""
                elif token[0] == "#":
                    position = found.start() + 1
            elif token[0] == "#":
                line = line[: found.start()]
            elif token[0] in "\"'":
                self._quote = token
            else:
                self._depth = max(self._depth + (token in "([{") - (token in ")]}"), 0)
        self._is_continued = line.endswith("\\")
        if len(self._quote) == 1 and not self._is_continued:
            self._quote = ""
