"""Writes to carried state that look like resets, and are not."""

from __future__ import annotations

from leaklint.analysis import callers, classes, holders, releases
from leaklint.analysis.core.queries import true_in_doubt
from leaklint.facts.nodes import Attribute, Choice, Name, Node, Operation
from leaklint.facts.syntax import assigned_value, call_of, conditions, describe, same_expression


def is_other_mode(release: Node, write: Node) -> bool:
    """Whether the two are in opposite branches of a test that changes once at most.

    So it is with a setting, and with the first value of a moving average.
    """
    taken = dict(conditions(write))
    opposite = (test for test, outcome in conditions(release) if taken.get(test) is (not outcome))
    return any(
        _changes_once_at_most(test, release) or _asks_if_set(test, release) for test in opposite
    )


def _asks_if_set(test: Node, target: Node) -> bool:
    """`if average and other:`, whose other branch gives `average` its first value."""
    parts = test.options if isinstance(test, Choice) and not test.test else [test]
    asked = (
        p.children()[0] if getattr(p, "operator", "") in ("is", "is not") else p for p in parts
    )
    return any(same_expression(part, target) for part in asked)


def _changes_once_at_most(test: Node, release: Node) -> bool:
    if any(part.operator == "%" for part in test.find(Operation)):
        return False
    names = test.find(Name)
    if not names or not all(classes.class_of_self(name) for name in names):
        return False
    state = holders.holder_of(release)
    resetters = frozenset(r.scope for r in (releases.releases(state.place) if state else ()))
    reads = [name.parent for name in names]
    return all(
        isinstance(r, Attribute) and not call_of(r) and not _may_be_put_back(r, resetters)
        for r in reads
    )


@true_in_doubt
def _may_be_put_back(read: Attribute, resetters: frozenset[Node]) -> bool:
    """Other than by the methods that reset the state as well, which are judged for that."""
    holder = holders.holder_of(read)
    if holder is None or read.name == "training":
        return True
    others = [r for r in releases.releases(holder.place) if r.scope is not read.scope]
    own = {
        describe(assigned_value(r) or r) for r in releases.releases(holder.place) if r not in others
    }
    return len(own) > 1 or any(callers.happens(r) for r in others if r.scope not in resetters)
