"""Long-lived dicts that gain an entry for each key that they meet, whether or not a loop is seen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from leaklint.analysis import (
    history,
    holders,
    identity,
    releases,
    repetition,
    stores,
    usage,
)
from leaklint.analysis.core.queries import searched, true_in_doubt, wants_possible
from leaklint.analysis.core.stores import Store
from leaklint.analysis.dataflow.holders import Holder, Lifetime, Place
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Function,
    Module,
    Name,
    Node,
    Parameter,
    Scope,
    Subscript,
)
from leaklint.facts.syntax import is_deleted, same_expression
from leaklint.models import conventions, python, torch
from leaklint.rule import Evidence

from . import growth


@dataclass(frozen=True)
class Table:
    store: Store
    holder: Holder
    #: What each key stands for, and why its entry stays.
    key: str
    why: str
    advice: str
    evidence: tuple[Evidence, ...] = ()
    missing_link: str | None = None


def growing_tables(module: Module) -> Iterator[Table]:
    seen: set[Place] = set()
    for store in stores.additions(module):
        is_in_a_function = isinstance(store.node.scope, Function)
        if not store.key or not is_in_a_function or not growth.is_on_a_lasting_holder(store):
            continue
        holder = holders.holder_of(store.holder)
        if not holder or holder.place in seen or holder.lifetime is Lifetime.CALL:
            continue
        if not all(c.kind == "dict" for c in holder.containers) or identity.is_fixed_key(store.key):
            continue
        table = _per_ticket(store, holder) or _left_to_backward(store, holder)
        if table or (wants_possible() and (table := _unbounded(store, holder))):
            seen.update(() if table.missing_link else [holder.place])
            yield table


def _per_ticket(store: Store, holder: Holder) -> Table | None:
    """State that is filed under a new id for each request."""
    assert store.key is not None
    sources = history.local_sources(store.key)
    if not any(isinstance(s, Call) and s.name in python.TICKETS for s in sources):
        return None
    if growth.is_light(store) or _has_a_release(holder):
        return None
    dropped = _dropped_under(store.key)
    is_likely = growth.is_heavy(store, None) and (dropped or repetition.turns(store.node))
    return Table(
        store,
        holder,
        "request",
        "nothing takes it out",
        "remove the entry when its request ends, in a `finally`",
        tuple(Evidence(other, "another table is cleaned up here") for other in dropped[:1]),
        None if is_likely else "it is not known how large the entries are, or how many come",
    )


@true_in_doubt
def _has_a_release(holder: Holder) -> bool:
    return bool(releases.releases(holder.place))


def _dropped_under(key: Node) -> list[Node]:
    popped = [c for c in key.scope.find(Call) if c.name == "pop" and c.arguments]
    deleted = [entry for entry in key.scope.find(Subscript) if is_deleted(entry)]
    return [
        *(call for call in popped if same_expression(call.arguments[0], key)),
        *(entry for entry in deleted if same_expression(entry.index, key)),
    ]


def _left_to_backward(store: Store, holder: Holder) -> Table | None:
    """What is kept for a backward pass outside the graph stays if there is none."""
    module = store.node.module
    if not any(map(_is_backward, module.find(Function))) or _is_backward(store.node.scope):
        return None
    asked = {attribute.name for attribute in store.node.scope.find(Attribute)}
    if asked & torch.GRAD_TESTS or growth.is_light(store):
        return None
    found = searched(releases.releases, holder.place)
    if found.gap or not found or not all(_is_backward(release.scope) for release in found):
        return None
    return Table(
        store,
        holder,
        "call",
        "only the backward pass takes it out, which inference never runs",
        "keep it on the autograd context, so that it goes with the graph",
        tuple(Evidence(release, "it is taken out here") for release in found.items[:1]),
    )


def _is_backward(scope: Scope) -> bool:
    """That of a custom function or operator, or what prepares for it."""
    names = [parameter.name for parameter in getattr(scope, "parameters", [])]
    return scope.name.endswith(("backward", "setup_context")) and names[:1] == ["ctx"]


def _unbounded(store: Store, holder: Holder) -> Table | None:
    """A cache, or a history, of which no single entry is ever dropped."""
    assert store.key is not None
    is_history = conventions.is_counter(getattr(store.key, "name", "")) and isinstance(
        store.key, Attribute
    )
    if not (is_history or _is_a_cache(store)) or growth.is_light(store) or _may_evict(holder):
        return None
    if not usage.is_torchs(store.node.module):
        return None
    is_heavy = growth.is_heavy(store, None)
    return Table(
        store,
        holder,
        "step" if is_history else "new key",
        "nothing evicts one",
        "bound it, and drop the oldest entries",
        missing_link="it is not known how many keys there are"
        if is_heavy
        else "it is not known how large the entries are",
    )


def _is_a_cache(store: Store) -> bool:
    assert store.key is not None
    given = (s for s in history.key_sources(store.key) if isinstance(s, Parameter))
    return growth.is_memo(store) and any(s.name not in ("self", "cls") for s in given)


def _may_evict(holder: Holder) -> bool:
    """Emptying it all is left to its users, unless its own filler does that."""
    for release in releases.releases(holder.place):
        is_whole = isinstance(release, Name | Attribute) or getattr(release, "name", "") == "clear"
        if not is_whole or release.scope is holder.base.scope:
            return True
    return False
