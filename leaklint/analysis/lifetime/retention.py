"""Whether what is stored on one iteration is still there on the next."""

from __future__ import annotations

from leaklint.analysis.core.queries import current, searched, true_in_doubt
from leaklint.analysis.core.stores import Store
from leaklint.analysis.dataflow import holders
from leaklint.analysis.dataflow.holders import Holder, Lifetime
from leaklint.analysis.infer import callers
from leaklint.analysis.lifetime import caps, hooks, identity, releases, repetition
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import (
    Attribute,
    Clause,
    Constant,
    Function,
    Name,
    Node,
    Subscript,
    Text,
)
from leaklint.facts.syntax import loops_around
from leaklint.models import python


def turns_outlived(target: Node) -> list[tuple[Turn, Holder]]:
    """The repetitions through which a variable, attribute or container stays the same holder."""
    is_local, found = is_local_to_its_call(target), []
    for turn in repetition.local_turns(target) if is_local else repetition.turns(target):
        holder = holders.holder_of(target, turn.frame)
        if holder and _persists(holder, turn):
            found.append((turn, holder))
    return found


def is_local_to_its_call(target: Node) -> bool:
    holder = holders.holder_of(target)
    return holder is not None and holder.lifetime is Lifetime.CALL and holder.is_own_variable


def _persists(holder: Holder, turn: Turn) -> bool:
    base = holder.base
    if holder.lifetime is Lifetime.PROCESS:
        return True
    if isinstance(base, Attribute):
        return identity.identity_of(base.value, turn) is Identity.SAME
    if holder.is_own_variable:
        return turn.loop is not None and not turn.path
    if any(found.is_for_one_pass for found in hooks.registrations_of(turn.driver)):
        return False  # a call's own variable, filled by a hook that lasts no longer
    if holder.place.owner is not base.scope:  # a closure's variable, made by an outer function
        return not repetition.may_run_in(holder.place.owner.body, turn.driver)
    return turn.loop is not None and identity.identity_of(base, turn) is Identity.SAME


def is_released(holder: Holder, turn: Turn, ignoring: tuple[Node, ...] = ()) -> bool:
    """Whether the holder may be emptied or replaced between iterations."""
    # A call's own variable has all of its mentions in sight, whatever else was given up.
    is_in_sight = holder.lifetime is Lifetime.CALL and holder.is_own_variable
    return (_is_seen_released if is_in_sight else true_in_doubt(_is_seen_released))(
        holder, turn, ignoring
    )


def _is_seen_released(holder: Holder, turn: Turn, ignoring: tuple[Node, ...]) -> bool:
    found = [r for r in releases.releases(holder.place) if r not in ignoring]
    driver = turn.driver
    if not isinstance(driver, Function) or driver.name in current().models.loss_methods:
        return any(repetition.runs_in(release, driver) for release in found)
    return any(repetition.may_run(release, holder.base) for release in found)


@true_in_doubt
def is_ever_released(holder: Holder, ignoring: tuple[Node, ...] = ()) -> bool:
    return any(
        repetition.may_run(r, holder.base)
        for r in releases.releases(holder.place)
        if r not in ignoring
    )


def doubt_about_release(
    holder: Holder, turn: Turn | None, ignoring: tuple[Node, ...] = ()
) -> str | None:
    """The missing link of a holder that is taken to be emptied, and is not seen to be.

    Without a turn, any release counts; with a loop, only one that its iterations run.
    """
    found = searched(releases.releases, holder.place)
    others = [release for release in found if release not in ignoring]
    if turn and turn.loop:
        runs = searched(lambda: (r for r in others if repetition.runs_in(r, turn.driver)))
        gap = found.gap or runs.gap
        return f"it may be released elsewhere, as {gap.reason}" if gap and not runs else None
    if any(r.scope is holder.base.scope or callers.happens(r) for r in others):
        return None
    if others:
        return f"`{others[0].scope.name}` would release it, but nothing in the project calls that"
    return found.gap and f"it may be released elsewhere, as {found.gap.reason}"


def adds_an_entry(store: Store, holder: Holder, turn: Turn) -> bool:
    """Whether a store makes its container larger on every iteration."""
    if not holder.is_unbounded_container or caps.is_capped(store):
        return False
    if store.key is not None:
        is_mapping = all(container.kind == "dict" for container in holder.containers)
        is_bounded = caps.is_a_remainder(store.key)
        return is_mapping and not is_bounded and identity.changes(store.key, turn, turn.frame)
    # `update` of a dict writes the same keys again.
    return not (store.in_bulk and any(container.kind == "dict" for container in holder.containers))


def may_outlive(target: Node) -> bool:
    """A cheap first test: a local variable only outlives iterations of its own function's loops."""
    base = target
    while isinstance(base, Subscript):
        base = base.value
    if isinstance(base, Name) and isinstance(base.module.owners[base], Clause):
        return False
    if not isinstance(base, Name) or base.module.owners[base] is not base.scope:
        return target.scope.name not in python.CONSTRUCTORS
    if base is not target or not base.written:
        holder = holders.holder_of(base)
        if holder and isinstance(base.scope, Function) and not holder.is_own_variable:
            return not is_in_forward(target) or not isinstance(holder.base, Name)
    return bool(loops_around(target)) and not is_in_forward(target)


def is_in_forward(node: Node) -> bool:
    """Whatever `forward` builds in its own variables belongs to one step."""
    return node.scope.name in ("forward", "__call__", *current().models.loss_methods)


def may_grow(store: Store) -> bool:
    """A cheap first test of whether a store adds to a container that outlives it."""
    if isinstance(store.key, Constant) or isinstance(store.value, Constant | Text):
        return False
    holder = holders.holder_of(store.holder) if may_outlive(store.holder) else None
    return holder is not None and (holder.is_parameter or holder.is_unbounded_container)
