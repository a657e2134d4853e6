"""Whether what is stored on one iteration is still there on the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from leaklint.analysis.core import flow, stores
from leaklint.analysis.core.answers import DISMISSED, LIKELY, Check, Verdict, decide
from leaklint.analysis.core.queries import current
from leaklint.analysis.core.stores import Store
from leaklint.analysis.core.values import Callee, CallPath, CallSite
from leaklint.analysis.dataflow import holders, places
from leaklint.analysis.dataflow.holders import Holder, Lifetime
from leaklint.analysis.infer import classes, imports, inference, tensors
from leaklint.analysis.lifetime import (
    addresses,
    frequency,
    guards,
    hooks,
    identity,
    lengths,
    releases,
    repetition,
)
from leaklint.analysis.lifetime.frequency import Frequency
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Clause,
    Function,
    Name,
    Node,
    Parameter,
    Subscript,
    Target,
    Update,
)
from leaklint.facts.syntax import (
    assigned_value,
    conditions,
    describe,
    loops_around,
    root_of,
)
from leaklint.models import conventions, python


def turns_outlived(target: Node) -> list[tuple[Turn, Holder]]:
    """Return the repetitions through which a variable, attribute or container stays the same holder."""
    turns = (
        repetition.local_turns(target) if is_local_to_its_call(target) else repetition.turns(target)
    )
    return [(turn, holder) for turn in turns if (holder := outliving(target, turn))]


def outliving(target: Node, turn: Turn) -> Holder | None:
    """Return the holder that an expression stands for, if it is the same on every iteration."""
    holder = holders.holder_or_field(target, turn.sites)
    return holder if holder and _persists(holder, turn) else None


def is_local_to_its_call(target: Node) -> bool:
    while isinstance(target, Subscript):
        target = target.value
    if not isinstance(target, Name) or not isinstance(target.scope, Function):
        return False
    is_rebound = target.written and not isinstance(target.parent, Update)
    return target.module.owners[target] is target.scope and (is_rebound or _is_made_here(target))


def _is_made_here(variable: Name) -> bool:
    """Tell whether a variable is neither a parameter nor another name for something."""
    bindings = flow.sources(variable)
    if any(isinstance(binding, Parameter) for binding in bindings):
        return variable.written
    source = assigned_value(bindings[0]) if len(bindings) == 1 else None
    is_entry = (
        isinstance(source, Call)
        and source.receiver
        and (source.name in python.GETTERS or classes.class_of_self(source.receiver))
    )
    return not isinstance(source, Target) and not is_entry


def _persists(holder: Holder, turn: Turn) -> bool:
    base = holder.base
    if holder.lifetime is Lifetime.PROCESS:
        return True
    if isinstance(base, Attribute):
        return identity.identity_of(base.value, turn) is Identity.SAME
    if holder.is_own_variable:
        return (turn.loop is not None and base.scope is turn.loop.scope) or not turn.runs(base)
    if any(found.is_for_one_pass for found in hooks.registrations_of(turn.driver)):
        return False  # a call's own variable, filled by a hook that lasts no longer
    if holder.place.owner is not base.scope:  # a closure's variable, made by an outer function
        return not repetition.runs_in(holder.place.owner.body, turn.driver)
    return turn.loop is not None and identity.identity_of(base, turn) is Identity.SAME


def is_released(holder: Holder, turn: Turn, ignoring: tuple[Node, ...] = ()) -> bool:
    """Tell whether the holder is emptied or replaced between iterations, or may be."""
    return release_verdict(holder, turn, ignoring) != LIKELY


def release_verdict(holder: Holder, turn: Turn, ignoring: tuple[Node, ...] = ()) -> Verdict:
    """Dismiss a holder that is released within the repetition.

    The loop that calls a step is not in sight, so there any release counts that is repeated too.
    """
    if any(releases_within(holder, turn, ignoring)):
        return DISMISSED
    if isinstance(turn.driver, Function) and turn.driver.name not in current().models.loss_methods:
        return recurring_release(holder, [], ignoring)
    return LIKELY


def releases_within(holder: Holder, turn: Turn, ignoring: tuple[Node, ...] = ()) -> Iterator[Node]:
    found = releases.releases(holder.place)
    return (r for r in found if r not in ignoring and runs_within(r, holder, turn))


def runs_within(release: Node, holder: Holder, turn: Turn) -> bool:
    """Tell whether iterations run a release on this very object, and not only the first of them."""
    return any(_counts(release, route, holder, turn) for route in _routes(release, turn))


def _routes(release: Node, turn: Turn) -> Sequence[CallPath]:
    if not isinstance(release, Attribute) or release.written:
        return repetition.routes_in_turn(release, turn)
    # A method such as `items.clear` runs where it is called, under whatever name.
    called = (
        c for c in repetition.calls_within(turn.driver) if not c.arguments and c.statement is c
    )
    runs = [
        c
        for c in called
        if any(getattr(a, "site", None) is release for a in inference.value_of(c.func))
    ]
    return [
        (*route, CallSite(c, Callee(release.scope)))
        for c in runs
        for route in repetition.routes(c, turn.driver)
        if isinstance(release.scope, Function)
    ]


def _counts(release: Node, route: CallPath, holder: Holder, turn: Turn) -> bool:
    if any(
        guards.is_on_one_iteration(n, turn.driver, route)
        for n in (release, *(s.call for s in route))
    ):
        return False
    if (
        any(site.callee.function.name == "__init__" for site in route)
        and holder.lifetime is Lifetime.INSTANCE
    ):
        return False  # it sets up another object
    is_handed_on = isinstance(release, Attribute) and not release.written
    subject = (
        route[-1].call.receiver if is_handed_on else getattr(release, "receiver", None) or release
    )
    filled = holder.base.parent if isinstance(holder.base.parent, Subscript) else holder.base
    return not addresses.differ(
        addresses.address_of(subject, route), addresses.address_of(filled, turn.sites)
    )


def recurring_release(
    holder: Holder, turns: Sequence[Turn], ignoring: tuple[Node, ...] = ()
) -> Verdict:
    """Dismiss a holder that one of these turns releases, or a loop around them that is not in sight."""
    held = [(turn, holders.holder_of(holder.base, turn.sites) or holder) for turn in turns]
    if any(any(releases_within(same, turn, ignoring)) for turn, same in held):
        return DISMISSED
    looped = [turn for turn in turns if turn.loop]
    # A package's users may call what the project does not, unless the loop in sight is a user's.
    is_open = all(imports.is_library(turn.driver.module) for turn in looped)
    doubt = gap.reason if (gap := places.modules_near(holder.place).gap) else None
    for release in releases.releases(holder.place):
        function, receiver = release.scope, getattr(release, "receiver", None)
        if release in ignoring or function.name == "__del__":
            continue
        if any(_routes(release, turn) for turn in looped):
            continue  # it is on another object, or on one iteration only
        if isinstance(release, Attribute) and not release.written:
            doubt = doubt if turns else f"`{describe(release)}` is handed on, and may be called"
        elif receiver and classes.class_of_self(receiver):
            return DISMISSED  # the state is declared to a base class, which resets it
        elif (often := frequency.of(release, per_object=True)) is Frequency.OFTEN:
            # The function that empties it and then fills it again keeps one pass's worth.
            outside = (t.loop for t in looped if t.loop and not function.contains(t.driver))
            if any(map(lengths.runs_over_data, outside)):
                doubt = "it is released again and again, but not within this loop"
            elif turns and not looped and _depends_on_other_state(release, holder):
                doubt = f"`{function.name}` releases it only on some paths"
            else:
                return DISMISSED
        elif not any(function.contains(turn.driver) for turn in turns) and (
            often is Frequency.UNKNOWN
            or (often is Frequency.UNCALLED and is_open and imports.is_library(function.module))
        ):
            doubt = f"`{function.name}` would release it, but no loop is seen to call that"
    return Verdict(missing_link=doubt)


def adds_an_entry(store: Store, holder: Holder, turn: Turn) -> bool:
    """Tell whether a store is seen to make its container larger on every iteration."""
    return holder.is_unbounded_container and bound_verdict(store, holder, turn) == LIKELY


def bound_verdict(store: Store, holder: Holder, turn: Turn) -> Verdict:
    """Dismiss a store whose container stays within a size, although nothing empties it."""
    return decide(_bounds(store, holder, turn))


def _bounds(store: Store, holder: Holder, turn: Turn) -> Iterator[Check]:
    kinds, key = {container.kind for container in holder.containers}, store.key
    if may_be_a_list(store, holder):
        yield f"it is not known whether `{describe(store.holder)}` is a list"
    elif not holder.is_unbounded_container and not stores.joined_to(store.holder):
        yield DISMISSED
    yield guards.cap(store, turn)
    if key is None:
        yield Verdict(store.in_bulk and "dict" in kinds)  # `update` writes the same keys again
    elif kinds != {"dict"} or guards.is_a_remainder(key):
        yield DISMISSED
    else:
        yield Verdict(
            not identity.changes(key, turn) if turn.is_seen else identity.is_fixed_key(key)
        )


def may_be_a_list(store: Store, holder: Holder) -> bool:
    """Tell whether a store appends to something of which nothing is known."""
    is_appended = getattr(store.node, "name", "") in ("append", "extend") and not holder.containers
    return is_appended and tensors.is_vague(inference.value_of(holder.base, holder.sites))


def may_outlive(target: Node) -> bool:
    """Tell cheaply whether a target may outlive an iteration. A local outlives only its own loops."""
    base = target
    while isinstance(base, Subscript):
        base = base.value
    if isinstance(base, Name) and isinstance(base.module.owners[base], Clause):
        return False
    if not isinstance(base, Name) or base.module.owners[base] is not base.scope:
        is_set_up = target.scope.name in python.CONSTRUCTORS and classes.class_of_self(
            root_of(base)
        )
        return not is_set_up or _is_in_a_pass_over_data(target)
    if (
        (base is not target or not base.written)
        and isinstance(base.scope, Function)
        and not _is_made_here(base)
    ):
        return not is_in_forward(target) or not any(
            isinstance(b, Parameter) for b in flow.sources(base)
        )
    return bool(loops_around(target)) and not is_in_forward(target)


def _is_in_a_pass_over_data(node: Node) -> bool:
    return any(lengths.header_says(loop, conventions.is_loader) for loop in loops_around(node))


def is_in_forward(node: Node) -> bool:
    """Tell whether a node is part of one step. A `__call__` that goes through a loader is no step."""
    if node.scope.name == "__call__":
        return not _is_in_a_pass_over_data(node)
    return node.scope.name in ("forward", *current().models.loss_methods)


def _depends_on_other_state(release: Node, holder: Holder) -> bool:
    """Tell whether a release is under a test that is neither of the holder nor of a count."""
    tests = [test for test, _ in conditions(release)]
    names = (n.name for test in tests for n in test.find(Node) if isinstance(n, Name | Attribute))
    own = holder.place.name.lstrip(".")
    return bool(tests) and not any(name == own or conventions.is_counter(name) for name in names)


def growing_turns(store: Store) -> list[tuple[Turn, str | None]]:
    """Return the turns in which a store's container may grow, each with its doubt, sure ones first."""
    verdicts = (
        (turn, decide(chain(_bounds(store, holder, turn), [release_verdict(holder, turn)])))
        for turn, holder in turns_outlived(store.holder)
    )
    found = [(turn, verdict.missing_link) for turn, verdict in verdicts if not verdict.is_dismissed]
    return sorted(found, key=lambda pair: bool(pair[1]))
