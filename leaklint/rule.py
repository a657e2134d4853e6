"""What a rule is, and what it yields."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from leaklint.facts.nodes import Module, Node
from leaklint.findings import Severity

__all__ = ["Evidence", "Leak", "Rule", "Severity", "Watch", "rule"]


class Evidence(NamedTuple):
    """A place that supports a finding. One whose node is None is left out."""

    node: Node | None
    message: str


@dataclass(frozen=True)
class Watch:
    """What `--confirm` measures, given the object that `node` evaluates to.

    | kind     | measures                                                         |
    |----------|------------------------------------------------------------------|
    | holder   | everything that the object, or its `attribute`, holds            |
    | graph    | of that, only the autograd graphs and what they hold             |
    | registry | of that, only what the program is no longer using                |
    | cycle    | dropped objects that `attribute` (or anything) leads back to     |
    | gradient | the graphs in the object's `.grad`, on dropped and on live ones  |
    | result   | what the statement made, as far as it outlives the statement     |
    """

    kind: Literal["holder", "graph", "registry", "cycle", "gradient", "result"]
    node: Node
    attribute: str | None = None


@dataclass(frozen=True)
class Leak:
    node: Node
    message: str
    help: str
    evidence: Sequence[Evidence] = ()
    watches: Sequence[Watch] = ()
    #: The loop that repeats the leak, where the finding rests on one.
    loop: Node | None = None


Check = Callable[[Module], Iterator[Leak]]


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    severity: Severity
    check: Check

    @property
    def documentation(self) -> str:
        return inspect.getdoc(self.check) or ""

    @property
    def summary(self) -> str:
        return " ".join(self.documentation.partition("\n\n")[0].split())


def rule(code: str, name: str, severity: Severity) -> Callable[[Check], Rule]:
    """Make a rule of a function. Its docstring is what `--explain` prints."""
    if not re.fullmatch(r"LK\d{3}", code):
        raise ValueError(f"a rule's code is LK and three digits, not {code!r}")
    return lambda check: Rule(code, name, severity, check)
