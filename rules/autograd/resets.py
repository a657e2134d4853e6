"""Writes to carried state that look like resets, and are not."""

from __future__ import annotations

from leaklint.analysis import callers, classes, holders, releases
from leaklint.analysis.core.queries import true_in_doubt
from leaklint.facts.nodes import Attribute, Name, Node, Operation
from leaklint.facts.syntax import assigned_value, call_of, conditions, describe


def is_other_mode(release: Node, write: Node) -> bool:
    """Whether the two are in opposite branches of a test that changes once at most.

    So it is with a setting, and with the first value of a moving average.
    """
    taken = dict(conditions(write))
    opposite = (test for test, outcome in conditions(release) if taken.get(test) is (not outcome))
    return any(map(_changes_once_at_most, opposite))


def _changes_once_at_most(test: Node) -> bool:
    if any(part.operator == "%" for part in test.find(Operation)):
        return False
    names = test.find(Name)
    if not names or not all(classes.class_of_self(name) for name in names):
        return False
    reads = [name.parent for name in names]
    return all(
        isinstance(r, Attribute) and not call_of(r) and not _may_be_put_back(r) for r in reads
    )


@true_in_doubt
def _may_be_put_back(read: Attribute) -> bool:
    holder = holders.holder_of(read)
    if holder is None or read.name == "training":
        return True
    others = [r for r in releases.releases(holder.place) if r.scope is not read.scope]
    own = {
        describe(assigned_value(r) or r) for r in releases.releases(holder.place) if r not in others
    }
    return len(own) > 1 or any(callers.happens(r) for r in others)
