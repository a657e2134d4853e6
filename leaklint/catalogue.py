"""The installed rules: every `Rule` in a package of the entry-point group `leaklint.rules`."""

from __future__ import annotations

import difflib
import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType

from leaklint.errors import UsageError
from leaklint.rule import Rule


@cache
def all_rules() -> tuple[Rule, ...]:
    found: dict[str, Rule] = {}
    for entry in entry_points(group="leaklint.rules"):
        try:
            rules = list(_rules_in(entry.load()))
        except Exception as error:
            raise UsageError(f"the rule package {entry.value} failed to load: {error!r}") from error
        for rule in rules:
            if found.setdefault(rule.code, rule) is not rule:
                raise UsageError(f"{rule.name} and {found[rule.code].name} both claim {rule.code}")
    return tuple(sorted(found.values(), key=lambda rule: rule.code))


def matching(selectors: Iterable[str], where: str) -> set[Rule]:
    """The rules named by codes, code prefixes, rule names or `ALL`."""
    rules, found = all_rules(), set()
    for selector in selectors:
        prefix = "LK" if selector.upper() == "ALL" else selector.upper()
        matches = {
            r for r in rules if r.name == selector or (prefix[1:] and r.code.startswith(prefix))
        }
        if not matches:
            known = [label for rule in rules for label in (rule.code, rule.name)]
            nearest = difflib.get_close_matches(selector, known, n=1)
            hint = f"did you mean {nearest[0]}?" if nearest else "see --list-rules"
            raise UsageError(f"{where}: no rule matches {selector!r}; {hint}")
        found |= matches
    return found


def _rules_in(package: ModuleType) -> Iterator[Rule]:
    inner = pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}.")
    for module in (package, *(importlib.import_module(info.name) for info in inner)):
        yield from (member for member in vars(module).values() if isinstance(member, Rule))
