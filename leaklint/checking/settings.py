"""Reads the settings from the nearest leaklint.toml, or pyproject.toml with `[tool.leaklint]`."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

from leaklint.analysis.core.queries import Hints
from leaklint.catalogue import all_rules, matching
from leaklint.errors import UsageError
from leaklint.findings import Severity
from leaklint.models.training import FIELDS, Model
from leaklint.rule import Rule

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SETTINGS_FILES = (".leaklint.toml", "leaklint.toml", "pyproject.toml")
Names = tuple[str, ...]


@dataclass(frozen=True)
class Selection:
    """Which rules to run. As in Ruff, the more specific selector wins, and `ignore` wins a tie."""

    select: Names | None = None
    extend_select: Names = ()
    ignore: Names = ()

    def applied_to(self, chosen: set[Rule], where: str) -> set[Rule]:
        chosen = set(chosen if self.select is None else ())
        steps = [(s, False) for s in (*(self.select or ()), *self.extend_select)]
        steps += [(selector, True) for selector in self.ignore]
        for selector, removes in sorted(steps, key=lambda step: (_specificity(step[0]), step[1])):
            named = matching([selector], where)
            chosen = chosen - named if removes else chosen | named
        return chosen


def _specificity(selector: str) -> int:
    return 0 if selector.upper() == "ALL" else min(len(selector), len("LK101"))


@dataclass(frozen=True)
class Settings:
    file: Path | None = None
    select: Names | None = None
    extend_select: Names = ()
    ignore: Names = ()
    per_file_ignores: tuple[tuple[str, Names], ...] = ()
    exclude: Names = ()
    extend_exclude: Names = ()
    respect_gitignore: bool = True
    fail_on: Severity = Severity.WARNING
    report_unused_noqa: bool = False
    baseline: str | None = None
    time_limit: float | None = None
    memory_limit: float | None = None
    detach_functions: Names = ()
    no_grad_functions: Names = ()
    models: tuple[tuple[str, Names], ...] = ()
    possible: bool = False
    #: Whether the run needs the possible findings although it may not show them.
    sifts_possible: bool = False
    #: The command line's selection, which overrides the file's.
    flags: Selection = Selection()

    def rules(self, path: Path) -> list[Rule]:
        chosen = set(self._selected)
        for pattern, selectors in self.per_file_ignores:
            dropped = matching(selectors, str(self.file))
            if self._matches(path, [pattern.removeprefix("!")]) != pattern.startswith("!"):
                chosen -= dropped
        return [rule for rule in self._selected if rule in chosen]

    @cached_property
    def _selected(self) -> list[Rule]:
        stored = Selection(self.select, self.extend_select, self.ignore)
        chosen = stored.applied_to(set(all_rules()), str(self.file))
        return sorted(self.flags.applied_to(chosen, "--select"), key=lambda rule: rule.code)

    @cached_property
    def hints(self) -> Hints:
        declared = Model(**{fact: frozenset(names) for fact, names in self.models})
        # A `noqa` on a possible finding is in use, whether or not that is shown.
        possible = self.keeps_possible or self.report_unused_noqa
        return Hints(self.detach_functions, self.no_grad_functions, declared, possible)

    @property
    def keeps_possible(self) -> bool:
        return self.possible or self.sifts_possible

    def excludes(self, path: Path) -> bool:
        return self._matches(path, (*self.exclude, *self.extend_exclude))

    def _matches(self, path: Path, patterns: Sequence[str]) -> bool:
        """A pattern matches any part of the path by name, or the path from the settings file."""
        if not patterns or self.file is None or not path.is_relative_to(self.file.parent):
            return False
        parts = path.relative_to(self.file.parent).parts
        names = [*parts, *("/".join(parts[:end]) for end in range(2, len(parts) + 1))]
        cleaned = [p.replace("\\", "/").removeprefix("./").rstrip("/") for p in patterns]
        cleaned += [pattern.replace("**/", "") for pattern in cleaned]  # which may be no folder
        return any(fnmatch(name, pattern) for name in names for pattern in cleaned)


_DEFAULTS = Settings()


class SettingsFinder:
    """Gives each folder its settings, overridden by the command line."""

    def __init__(self, flags: Selection, isolated: bool, **overrides: Any) -> None:
        flags.applied_to(set(), "the command line")
        self.isolated = isolated
        self._overrides = {key: value for key, value in overrides.items() if value is not None}
        self._overrides["flags"] = flags
        self._found: dict[Path, Settings] = {}
        self._final: dict[Path | None, Settings] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what was read: rules cannot be pickled, so a spawned worker reads it again."""
        return vars(self) | {"_found": {}, "_final": {}}

    def of(self, folder: Path) -> Settings:
        stored = _DEFAULTS if self.isolated else self._stored(folder)
        if stored.file not in self._final:
            self._final[stored.file] = replace(stored, **self._overrides)
        return self._final[stored.file]

    def _stored(self, folder: Path) -> Settings:
        if folder not in self._found:
            own = next(filter(None, (_read(folder / name) for name in SETTINGS_FILES)), None)
            is_top = folder == folder.parent
            self._found[folder] = own or (_DEFAULTS if is_top else self._stored(folder.parent))
        return self._found[folder]


def _names(value: Any) -> Names:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError("a list of strings")
    return tuple(value)


def _names_by_pattern(value: Any) -> tuple[tuple[str, Names], ...]:
    if not isinstance(value, dict) or not all(isinstance(codes, list) for codes in value.values()):
        raise ValueError("a table of patterns, each with a list of rules")
    return tuple((pattern, _names(codes)) for pattern, codes in value.items())


def _facts(value: Any) -> tuple[tuple[str, Names], ...]:
    known = {name.replace("_", "-"): name for name in FIELDS}
    if not isinstance(value, dict) or not value.keys() <= known.keys():
        raise ValueError(f"a table with some of the keys {', '.join(known)}")
    try:
        return tuple((known[fact], _names(names)) for fact, names in value.items())
    except ValueError:
        raise ValueError("a table of lists of strings") from None


def _of_type(kind: type, description: str) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if not isinstance(value, kind):
            raise ValueError(description)
        return value

    return checked


def _positive(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value < float("inf"):
        raise ValueError("a positive number")
    return float(value)


def _severity(value: Any) -> Severity:
    if value not in ("warning", "error"):
        raise ValueError('"warning" or "error"')
    return Severity(value)


READERS: dict[str, Callable[[Any], Any]] = {
    "select": _names,
    "extend-select": _names,
    "ignore": _names,
    "per-file-ignores": _names_by_pattern,
    "exclude": _names,
    "extend-exclude": _names,
    "respect-gitignore": _of_type(bool, "true or false"),
    "possible": _of_type(bool, "true or false"),
    "fail-on": _severity,
    "report-unused-noqa": _of_type(bool, "true or false"),
    "baseline": _of_type(str, "a path"),
    "time-limit": _positive,
    "memory-limit": _positive,
    "detach-functions": _names,
    "no-grad-functions": _names,
    "models": _facts,
}


def _read(file: Path) -> Settings | None:
    table = _table(file)
    if table is None:
        return None
    values = {}
    for key, value in table.items():
        if key not in READERS:
            nearest = difflib.get_close_matches(key, READERS, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"use {', '.join(READERS)}"
            raise UsageError(f"{file}: leaklint has no setting {key!r}; {hint}")
        try:
            values[key.replace("-", "_")] = READERS[key](value)
        except ValueError as expected:
            raise UsageError(f"{file}: {key} must be {expected}") from None
    settings = Settings(file, **values)
    settings.rules(file)  # a wrong code is an error even where the command line overrides it
    return settings


def _table(file: Path) -> dict[str, Any] | None:
    is_shared = file.name == "pyproject.toml"
    try:
        data = file.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        # Someone else's broken file, say in a vendored package, is not ours to complain about.
        document = tomllib.loads(text) if not is_shared or "leaklint" in text else {}
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{file}: {error}") from error
    tools = document.get("tool")
    table = tools.get("leaklint") if isinstance(tools, dict) else None
    if table is not None and not isinstance(table, dict):
        raise UsageError(f"{file}: tool.leaklint must be a table")
    return table if is_shared or table is not None else document
