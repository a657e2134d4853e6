"""Finds and explains orphans, the tensors that no variable leads to: in a cycle, or held from C."""

from __future__ import annotations

import gc
import itertools
import sys
import types
from dataclasses import replace
from typing import Any

from .. import chain
from ..chain import attributes
from ..heap import Heap, Limits, is_private, is_tensor
from ..importing import loaded
from ..messages import Description
from ..ownership import Ownership
from .descriptions import installed_files, is_the_users, place_of
from .roots import Root
from .snapshot import Holder, Snapshot

#: The key of their holder, and its name where nothing tells why they stay.
ORPHANS, UNHELD = "orphans", "tensors that no variable holds"
_MAX_TENSORS, _MAX_LEVELS, _MAX_HOLDERS, _MAX_TRIED = 20_000, 12, 12, 200
#: The graphs of so many tensors are searched for a way back to the tensor.
_MAX_SEARCHED = 4


def _kinds() -> list[type]:
    return [kind for kind in (loaded("torch", "Tensor"), loaded("torch.nn", "Parameter")) if kind]


def count(snapshot: Snapshot) -> int:
    """Return the number of tensors that the walk missed, plus a constant.

    This needs no search, since each instance counts as a reference to its class.
    """
    kinds = _kinds()
    wanted = set(map(id, kinds))
    seen = sum(map(wanted.__contains__, map(id, map(type, snapshot.heap.objects.values()))))
    return sum(map(sys.getrefcount, kinds)) - seen


def beyond(snapshot: Snapshot) -> list[Any]:
    """Return the tensors that the walk missed, found as the referrers of their classes.

    Unlike a list of all objects, this search writes to no page.
    """
    kinds, seen = _kinds(), snapshot.heap.objects
    found = gc.get_referrers(*kinds) if kinds else []
    return [thing for thing in found if type(thing) in kinds and id(thing) not in seen]


def add_to(snapshot: Snapshot) -> Holder | None:
    """Add one holder for all orphans as the snapshot's last root, and return it. None means too many."""
    heap, unseen = snapshot.heap, beyond(snapshot)
    if len(unseen) > _MAX_TENSORS:
        return None
    stand_in: list[Any] = []
    snapshot.add([Root(UNHELD, stand_in, None, ORPHANS)])
    heap.add(unseen, id(stand_in))
    snapshot.roots[-1].key = ORPHANS
    return snapshot.roots[-1]


def tensors_of(holder: Holder, snapshot: Snapshot) -> list[Any]:
    heap = snapshot.heap
    return [heap.objects[key] for key, outer in heap.holders.items() if outer == id(holder.thing)]


def explain(tensors: list[Any], snapshot: Snapshot, ownership: Ownership) -> Description:
    """Describe the orphans by the first of these tensors that shows why it stays alive."""
    for tensor in tensors[-_MAX_TRIED:]:
        if found := _in_a_native_cycle(tensor) or _on_its_context(tensor):
            return found
    # A gradient has no Python holder of its own, and its parameter has.
    leaves = [tensor for tensor in tensors if tensor.is_leaf and tensor.requires_grad] or tensors
    if leaves and (
        found := _by_its_holders(max(leaves, key=lambda t: t.numel()), snapshot, ownership)
    ):
        return found
    with_graphs = [tensor for tensor in tensors if tensor.grad_fn is not None]
    if found := next(filter(None, map(_in_its_own_graph, with_graphs[:_MAX_SEARCHED])), None):
        return found
    in_place = any("CopySlices" in type(t.grad_fn).__name__ for t in tensors)
    links = ["no Python variable", chain.name_of(tensors[0])] if tensors else []
    return Description(ORPHANS, UNHELD, links, tests=[("writes_in_place", "")] * in_place)


def _through(name: str, what: str, links: list[str], kind: str) -> Description:
    tests = [("adds_to", name), ("sets_attribute", name)]
    return Description(ORPHANS, f"a cycle through {what}.{name}", links, tests=tests, kind=kind)


def _in_a_native_cycle(tensor: Any) -> Description | None:
    """Describe a cycle through a tensor's gradient or hooks, if it has one.

    Such a cycle runs through torch's C++ code, where the collector cannot see it.
    """
    has_graph = tensor.is_leaf and tensor.grad is not None and tensor.grad.grad_fn is not None
    name = "grad" if has_graph else "_backward_hooks" if tensor._backward_hooks else None
    links = chain.around(tensor, name) if name else []
    return _through(name, "", links, "cycle") if name and links else None


def _in_its_own_graph(tensor: Any) -> Description | None:
    """Describe a cycle that leads from a tensor back to itself, as through its graph, if there is one.

    A node keeps what it saves, and a view keeps its base, which may be that node's output.
    """
    if not (links := chain.around(tensor, None)):
        return None
    node = type(tensor.grad_fn).__name__
    function = node.removesuffix("Backward")
    if any(link.startswith("packed") for link in links):
        tests = [("calls", "saved_tensors_hooks")]
    else:
        tests = [("calls", "save_for_backward"), ("writes_in_place", "")]
    name = f"a cycle through {node}"
    return Description(ORPHANS, name, links, tests=tests, scopes=[function], kind="cycle")


def _by_its_holders(tensor: Any, snapshot: Snapshot, ownership: Ownership) -> Description | None:
    level, seen, methods = [tensor], {id(tensor)}, []
    for _ in range(_MAX_LEVELS):
        for holder in (thing for thing in level if not chain.is_plain(thing)):
            if found := in_a_cycle(holder, ownership, snapshot.heap.limits):
                return found
        above = _holders_of(level, seen, snapshot)
        if not above:
            break
        level = above
        methods += [thing for thing in level if type(thing) is types.MethodType]
    if not methods:
        return None
    name, links = methods[0].__name__, ["C code, as `atexit` is", chain.name_of(methods[0])]
    links += [chain.name_of(methods[0].__self__), chain.name_of(tensor)]
    function = methods[0].__func__
    place = place_of(function) if type(function) is types.FunctionType else None
    tests = [("hands_over", name)]
    return Description(ORPHANS, f"the callback {name}", links, tests=tests, function=place)


def _holders_of(level: list[Any], seen: set[int], snapshot: Snapshot) -> list[Any]:
    found = [
        holder
        for holder in gc.get_referrers(*level)
        if holder is not level
        and id(holder) not in seen
        and is_private(holder)
        and type(holder) not in (Holder, types.FrameType)
        and not (type(holder) in (list, tuple) and sum(map(is_tensor, holder)) > 2)
        and holder is not snapshot.heap.objects
    ][:_MAX_HOLDERS]
    seen.update(map(id, found))
    return found


def _on_its_context(output: Any) -> Description | None:
    for name in (name for name, value in attributes(output.grad_fn).items() if value is output):
        links = chain.around(output.grad_fn, name)
        return _through(name, "ctx", links, "garbage")
    return None


def in_a_cycle(holder: Any, ownership: Ownership, limits: Limits | None) -> Description | None:
    """Describe a cycle through one of an object's attributes, if there is one.

    Where it runs through an object of the user's own class, that one has the link to break.
    """
    if not (found := _through_an_attribute(holder, limits)):
        return None
    reached = Heap([holder], limits).objects.values()
    users = itertools.islice((t for t in reached if is_the_users(t, ownership)), _MAX_HOLDERS)
    linked = (thing for thing in users if id(holder) in Heap([thing], limits).objects)
    own = next(filter(None, (_through_an_attribute(thing, limits) for thing in linked)), None)
    tests = [*found.tests, ("calls", type(holder).__name__)]
    return own or replace(
        found, tests=tests, libraries=installed_files(map(type, reached), ownership)
    )


def _through_an_attribute(holder: Any, limits: Limits | None) -> Description | None:
    """Blame an attribute that holds a function, or else the first that leads back to the object."""
    named = sorted(attributes(holder).items(), key=lambda item: not callable(item[1]))
    for name, value in named:
        if is_private(value) and id(holder) in Heap([value], limits).objects:
            return _through(name, type(holder).__name__, chain.around(holder, name), "garbage")
    return None
