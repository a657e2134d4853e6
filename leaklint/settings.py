"""`[tool.leaklint]` in the nearest pyproject.toml that has it."""

from __future__ import annotations

import difflib
import sys
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from leaklint.catalogue import all_rules, matching
from leaklint.errors import UsageError
from leaklint.rule import Rule

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KEYS = ("select", "ignore", "exclude")


@dataclass(frozen=True)
class Settings:
    file: Path | None = None
    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def rules(self) -> list[Rule]:
        where = str(self.file)
        chosen = set(all_rules()) if self.select is None else matching(self.select, where)
        chosen -= matching(self.ignore, where)
        return [rule for rule in all_rules() if rule in chosen]

    def excludes(self, path: Path) -> bool:
        """A pattern matches any part of the path by name, or the path from the settings file."""
        if self.file is None or not path.is_relative_to(self.file.parent):
            return False
        parts = path.relative_to(self.file.parent).parts
        names = [*parts, *("/".join(parts[:end]) for end in range(2, len(parts) + 1))]
        patterns = [pattern.removeprefix("./").rstrip("/") for pattern in self.exclude]
        return any(fnmatch(name, pattern) for name in names for pattern in patterns)


class SettingsFinder:
    """Gives each folder its settings, with the command line's laid over them."""

    def __init__(self, select: list[str] | None, ignore: list[str], isolated: bool) -> None:
        matching(select or (), "--select")
        matching(ignore, "--ignore")
        self._select, self._ignore, self._isolated = select, ignore, isolated
        self._found: dict[Path, Settings] = {}

    def of(self, folder: Path) -> Settings:
        stored = Settings() if self._isolated else self._stored(folder)
        if self._select is not None:
            # As in Ruff, --select starts afresh: what it names is checked.
            stored = replace(stored, select=tuple(self._select), ignore=())
        return replace(stored, ignore=(*stored.ignore, *self._ignore))

    def _stored(self, folder: Path) -> Settings:
        if folder not in self._found:
            own = _read(folder / "pyproject.toml")
            is_top = folder == folder.parent
            self._found[folder] = own or (Settings() if is_top else self._stored(folder.parent))
        return self._found[folder]


def _read(file: Path) -> Settings | None:
    try:
        text = file.read_text(encoding="utf-8-sig")
        # Someone else's broken file, say in a vendored package, is not ours to complain about.
        tools = tomllib.loads(text).get("tool") if "leaklint" in text else None
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"{file}: {error}") from error
    table = tools.get("leaklint") if isinstance(tools, dict) else None
    if table is None:
        return None
    if not isinstance(table, dict):
        raise UsageError(f"{file}: tool.leaklint must be a table")
    for key, value in table.items():
        if key not in _KEYS:
            nearest = difflib.get_close_matches(key, _KEYS, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"use {', '.join(_KEYS)}"
            raise UsageError(f"{file}: [tool.leaklint] has no setting {key!r}; {hint}")
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise UsageError(f"{file}: {key} must be a list of strings")
    settings = Settings(file, **{key: tuple(value) for key, value in table.items()})
    settings.rules()  # a wrong code is an error even where the command line overrides it
    return settings
