"""What libraries do, as tables: one module for each. `known` answers for all of them at once."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def within(prefix: str, text: str) -> frozenset[str]:
    """Dotted names that share a prefix."""
    return frozenset(f"{prefix}.{name}" for name in text.split())


class Patterns:
    """Dotted names, with a shell's wildcards: `jax.numpy.[a-z]*`."""

    def __init__(self, *groups: frozenset[str], but: frozenset[str] = frozenset()) -> None:
        self.names, self._but = frozenset[str]().union(*groups), but

    def __contains__(self, name: object) -> bool:
        return name not in self._but and self._expression.match(str(name)) is not None

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, sorted(self.names))) or "$.")


@dataclass(frozen=True)
class Framework:
    """What the shared analyses need to know of a library other than torch."""

    #: Top-level packages. Their source is never read.
    packages: frozenset[str]
    #: The other spellings of a name or of its prefix. They are replaced until none is left.
    aliases: Mapping[str, str] = field(default_factory=dict)
    #: Functions that give an array, and have no other effect.
    operations: Patterns = field(default_factory=Patterns)
    #: Classes and functions whose results hold arrays.
    holders: Patterns = field(default_factory=Patterns)
    #: Methods with which such an object gives itself an array.
    state_makers: frozenset[str] = frozenset()
    #: Whether its objects always wait for the cycle collector, so that one more cycle costs nothing.
    is_cyclic: bool = False
    #: Calls and decorators whose graph keeps every tensor that the function makes.
    captures: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Predictor:
    """Calls that keep something for every new shape of their input."""

    library: str
    #: The classes whose methods they are, or nothing where they are functions.
    models: Patterns
    calls: frozenset[str]
    #: The position of the input, and the keywords of arguments that are a length.
    position: int
    lengths: frozenset[str]
    #: Whether a new size of the first axis is a new shape.
    minds_batch_size: bool
    cure: str
