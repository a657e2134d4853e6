"""Containers that gain a tensor without a graph on every iteration."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from leaklint.analysis import (
    backward_drains,
    callers,
    collected_graphs,
    evaluate,
    graph_sizes,
    history,
    holders,
    hooks,
    identity,
    imports,
    places,
    producers,
    releases,
    repetition,
    retention,
    stores,
    tensors,
    trainable,
    usage,
)
from leaklint.analysis.core.queries import wants_possible
from leaklint.analysis.core.stores import Store
from leaklint.analysis.core.values import Frame, Instance, Unknown
from leaklint.analysis.dataflow.holders import Holder, Lifetime, Place
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Function,
    If,
    Module,
    Name,
    Node,
    Operation,
    Slice,
    Subscript,
)
from leaklint.facts.syntax import (
    constant,
    entries,
    loop_header,
    loops_around,
    method_call_on,
    root_of,
    same_expression,
)
from leaklint.models import conventions, torch

_PAIRED_PASSES = "no forward pass is seen that a backward pass does not follow"


@dataclass(frozen=True)
class Growth:
    store: Store
    holder: Holder
    turn: Turn
    #: Whether only backward hooks take entries out, which evaluation never runs.
    is_drained_by_backward: bool = False
    missing_link: str | None = None


def growing_containers(module: Module) -> Iterator[Growth]:
    """Long-lived ones that are never emptied, and are not a collection of results."""
    seen: set[Place] = set()
    for store in filter(is_on_a_lasting_holder, stores.additions(module)):
        for turn, holder in turns_of(store) if _may_be_heavy(store) else ():
            grown = None if holder.place in seen else _without_end(store, holder, turn)
            if grown is None:
                continue
            seen.update(() if grown.missing_link else [holder.place])
            graphs = collected_graphs.in_containers(module)
            if all(kept.node is not store.node for kept in graphs) and not view_in(store, turn):
                yield grown
    for store in (
        filter(is_on_a_lasting_holder, stores.additions(module)) if wants_possible() else ()
    ):
        grown = _with_a_link_missing(store)
        if grown and grown.holder.place not in seen:
            seen.add(grown.holder.place)
            if all(kept.node is not store.node for kept in collected_graphs.in_containers(module)):
                yield grown


def _with_a_link_missing(store: Store) -> Growth | None:
    """A list that nothing empties: of tensors where no loop is seen, or of unknowns at every step."""
    function, holder = store.node.scope, holders.holder_of(store.holder)
    if (
        store.key
        or not isinstance(function, Function)
        or not holder
        or holder.lifetime is Lifetime.CALL
    ):
        return None
    if any(c.kind != "list" for c in holder.containers) or not usage.is_torchs(function.module):
        return None
    if releases.releases(holder.place):
        return None
    if _may_be_heavy(store) and is_heavy(store, None):
        turn = Turn(function, is_seen=False)
        is_open = not repetition.turns(store.node) and repetition.may_run_often(store.node)
        if (
            is_open
            and not loops_around(store.node)
            and retention.adds_an_entry(store, holder, turn)
        ):
            return Growth(
                store, holder, turn, missing_link=f"no loop is seen to call `{function.name}`"
            )
    elif repetition.is_step(function) and not is_light(store):
        for turn, _ in turns_of(store):
            return Growth(
                store, holder, turn, missing_link="it is not known how large the entries are"
            )
    return None


def _may_be_heavy(store: Store) -> bool:
    return tensors.may_be_in(store.value) or producers.holds_arrays(store.value, None)


def is_heavy(store: Store, frame: Frame | None) -> bool:
    return producers.holds_bulk(store.value, frame) or producers.holds_arrays(store.value, frame)


def is_on_a_lasting_holder(store: Store) -> bool:
    holder = holders.holder_of(store.holder) if retention.may_outlive(store.holder) else None
    if holder is None:
        return False
    # A function's own variables go when it returns, and so do the objects that it has built.
    root = holders.holder_of(root_of(holder.base)) or holder
    is_local = isinstance(store.node.scope, Function) and root.is_own_variable
    is_handed_in = holder.is_parameter and holder.place.owner is store.node.scope
    return not is_local and not is_handed_in and retention.may_grow(store)


def turns_of(store: Store) -> list[tuple[Turn, Holder]]:
    outlived = retention.turns_outlived(store.holder)
    return [
        (turn, holder) for turn, holder in outlived if retention.adds_an_entry(store, holder, turn)
    ]


def view_in(store: Store, turn: Turn) -> Node | None:
    """The view, if what it is cut from is computed anew on each iteration."""
    view, frame = producers.small_view(store.value, turn.frame) or (None, None)
    if not isinstance(view, Subscript):
        return view
    if sum(_is_cut_from(entry, view.value) for entry in entries(store.value)) > 1:
        return None  # several columns of a table are much of it
    if imports.is_library(view.module) and not producers.is_model_output(view.value, frame):
        return None  # a package's own tensor code knows its shapes, which are not known here
    is_fresh = (
        identity.identity_of(view.value, Turn(turn.driver, turn.path, frame)) is Identity.FRESH
    )
    is_hooked = (
        turn.loop is None and callers.registered_as(view.scope)
        if isinstance(view.scope, Function)
        else False
    )
    return view if is_fresh or is_hooked else None


def _is_cut_from(entry: Node, whole: Node) -> bool:
    return isinstance(entry, Subscript) and same_expression(entry.value, whole)


def _without_end(store: Store, holder: Holder, turn: Turn) -> Growth | None:
    if all(container.kind == "set" for container in holder.containers):
        return None  # tensors are not collected in sets
    hooked = hooks.registrations_of(turn.driver)
    link = _doubt_about_pace(store, turn)
    if retention.is_ever_released(holder):
        is_forward_hook = any(r.call.name in torch.FORWARD_HOOKS for r in hooked)
        is_waiting = is_forward_hook and backward_drains.waits_for_backward(store, holder)
        if is_waiting and producers.holds_bulk(store.value, turn.frame):
            link = _PAIRED_PASSES if backward_drains.pairs_its_passes(store) else None
            return Growth(store, holder, turn, is_drained_by_backward=True, missing_link=link)
        if (
            link
            or not wants_possible()
            or not (link := retention.doubt_about_release(holder, None))
        ):
            return None
    if holder.lifetime is Lifetime.CALL and not hooked:
        return None
    if any(hooks.repeated_on_one_owner(r) for r in hooked):
        return None  # the hooks themselves pile up, which is the leak to report
    is_one_pass = turn.loop is not None or graph_sizes.only_collects(turn.driver)
    is_collection = is_one_pass or any(r.is_removed for r in hooked)
    if (is_collection and is_used_whole(holder, store)) or _is_held_anyway(store.value, turn):
        return None
    return Growth(store, holder, turn, missing_link=link) if is_heavy(store, turn.frame) else None


def _doubt_about_pace(store: Store, turn: Turn) -> str | None:
    if turn.is_epoch:
        return "it grows only once an epoch"
    if turn.loop and not turn.path and repetition.stops_early(turn.loop):
        return "the loop may stop after a few steps"
    if turn.loop is None or store.key is None or identity.is_ever_new(store.key):
        return None
    # Many loops go over a few names or layers, whose keys come back.
    is_long = repetition.runs_over_data(turn.loop) or repetition.header_says(
        turn.loop, conventions.is_file
    )
    is_counted = getattr(loop_header(turn.loop)[0], "name", "") == "range"
    parts = (getattr(source, "name", "") for source in history.key_sources(store.key))
    if is_long or is_counted or any(map(conventions.is_input_size, parts)):
        return None
    return "it is not known how many keys there are"


def _is_held_anyway(value: Node, turn: Turn) -> bool:
    """Whether it is an entry of another container, which outlives the loop too."""
    return isinstance(value, Subscript) and identity.identity_of(value.value, turn) is Identity.SAME


def is_memo(store: Store) -> bool:
    """Whether its own function first looks for the key, as that of a cache does."""
    same = [
        n for n in store.node.scope.find(type(store.holder)) if same_expression(n, store.holder)
    ]
    return store.key is not None and any(
        (isinstance(read.parent, Operation) and read.parent.operator in ("in", "not in"))
        or ((call := method_call_on(read)) and call.name == "get")
        for read in same
        if read.id < store.holder.id
    )


def is_used_whole(holder: Holder, store: Store) -> bool:
    """Whether anything reads more of it than its size and its ends."""
    for read in places.reads(holder.place):
        if stores.addition_to(read):
            continue
        parent = read.parent
        if isinstance(parent, Subscript):
            is_tail = (
                isinstance(parent.index, Slice) and parent.index.lower and not parent.index.upper
            )
            is_lookup = store.key is not None and (read.scope is store.node.scope or is_memo(store))
            if not (
                isinstance(constant(parent.index), int)
                or is_tail
                or is_lookup
                or stores.addition_to(parent)
            ):
                return True
        elif isinstance(parent, Call) and parent.name == "len":
            continue
        elif isinstance(parent, Operation) and parent.operator == "+":
            return True  # it is joined to another
        elif not isinstance(parent, If | Operation) and not (
            (call := method_call_on(read)) and call.name == "get"
        ):
            return True
    return False


def is_light(store: Store) -> bool:
    """Whether it is a number, a function, an empty container, or what its caller has anyway."""
    if is_heavy(store, None):
        return False
    made = [node for node, _ in producers.producers(store.value, None, frozenset())]
    built = (
        n
        for n in made
        if isinstance(n, Call | Attribute)
        and (n.name[:1].isupper() or not conventions.is_counter(n.name))
    )
    values = (atom for node in built for atom in evaluate.value_of(node))
    unpacked = any(isinstance(node, Name) and node.written for node in made)
    return not unpacked and not any(
        isinstance(a, Unknown | Instance) or trainable.is_module(a) for a in values
    )
