"""How the code of each file differs from a git revision's, judged by the names that it uses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from leaklint.checking.located import own_names, scope_of
from leaklint.facts.nodes import Module, Node

#: The names that each function or class uses, in order.
_Names = dict[str, list[str]]


class Edits:
    def __init__(self) -> None:
        self._before: dict[Path, _Names] = defaultdict(dict)
        self._after: dict[Path, _Names] = defaultdict(dict)

    def add(self, path: Path, before: Module | None, after: Module | None) -> None:
        self._before[path], self._after[path] = _names_in(before), _names_in(after)

    def gains(self, path: Path, scope: str | None = None) -> Counter[str]:
        """Return how many more times each name now occurs in a file, or in one of its scopes."""
        gains = Counter(_within(self._after[path], scope))
        gains.subtract(_within(self._before[path], scope))
        return gains

    def has_moved(self, source: Path, target: Path, scope: str) -> bool:
        """Return whether at least half of what a scope has gained is code that another file lost.

        Pairs of neighbouring names are compared, since any two training loops share most single
        names. Two pairs may differ besides, as they do around a name that was changed.
        """
        gained = _pairs(self._after[target], scope) - _pairs(self._before[target], scope)
        lost = _pairs(self._before[source]) - _pairs(self._after[source])
        return bool(gained) and (gained - lost).total() - 2 <= gained.total() / 2


def _names_in(module: Module | None) -> _Names:
    names: _Names = defaultdict(list)
    for node in module.find(Node) if module else ():
        if own := own_names(node):
            names[scope_of(node)] += own
    return names


def _within(names: _Names, scope: str | None) -> Iterable[str]:
    return (name for key, listed in names.items() if scope in (None, key) for name in listed)


def _pairs(names: _Names, scope: str | None = None) -> Counter[tuple[str, str]]:
    return Counter(pairwise(_within(names, scope)))
