"""Tensors that no variable leads to: in a cycle, or held from C."""

from __future__ import annotations

import gc
import math
import sys
import types
from typing import Any, NamedTuple

from ..heap import Heap, is_private, is_tensor
from ..importing import loaded
from ..recording import chain
from ..units import NODE_BYTES
from . import sources
from .roots import Root, attributes
from .snapshot import Record, Snapshot
from .weights import Weight

#: The key of their series, and of that of the part which was taken off as a container's.
ORPHANS, GUESSED = "orphans", "guessed"
_MAX_TENSORS, _MAX_LEVELS, _MAX_HOLDERS = 20_000, 12, 12


class _Orphans(list[Any]):
    pass


class Explanation(NamedTuple):
    name: str
    links: list[str]
    #: What the line that is to blame would look like, the most telling first.
    tests: list[sources.Test]


def _kinds() -> list[type]:
    return [kind for kind in (loaded("torch", "Tensor"), loaded("torch.nn", "Parameter")) if kind]


def count(snapshot: Snapshot) -> float:
    """How many there are, plus a constant, at no cost: each instance counts as a use of its class."""
    kinds = _kinds()
    seen = (record for record in snapshot.records if type(record.thing) in kinds)
    return sum(map(sys.getrefcount, kinds)) - sum(map(_stands_for, seen))


def _stands_for(record: Record) -> float:
    scales = [outer.scale for outer in record.path()] if record.entry else []
    return math.prod(scales) or 1


def add_to(snapshot: Snapshot) -> Record | None:
    """One record for them all, unless they are too many. It is the snapshot's last root."""
    kinds = _kinds()
    # Instances refer to their class. Unlike a list of all objects, this takes no memory.
    found = gc.get_referrers(*kinds) if kinds else []
    unseen = _Orphans(t for t in found if type(t) in kinds and id(t) not in snapshot.seen)
    if len(unseen) > _MAX_TENSORS:
        return None
    first = len(snapshot.records)
    snapshot.add([Root(ORPHANS, [], None, ORPHANS)])
    snapshot.add_under(snapshot.records[first], unseen)
    snapshot.add_graphs()
    return snapshot.records[first]


def weight_of(record: Record, snapshot: Snapshot) -> Weight:
    """The entries of a sampled container that were not walked are among them, and are taken off."""
    total = record.total
    whole = total.tensor_bytes + total.nodes * NODE_BYTES
    share = max(1 - snapshot.extrapolated / whole, 0) if whole else 0
    return Weight(round(whole * share), *(round(part * share) for part in total[1:-1]))


def explain(tensors: list[Any], snapshot: Snapshot) -> Explanation:
    """By the first of these that has a cause to show."""
    for tensor in tensors:
        if found := _in_a_native_cycle(tensor) or _on_its_context(tensor):
            return found
    # A gradient has no Python holder of its own, and its parameter has.
    leaves = [tensor for tensor in tensors if tensor.is_leaf and tensor.requires_grad] or tensors
    if leaves and (found := _by_its_holders(max(leaves, key=lambda t: t.numel()), snapshot)):
        return found
    in_place = any("CopySlices" in type(t.grad_fn).__name__ for t in tensors)
    links = ["no Python variable", chain.name_of(tensors[0])] if tensors else []
    return Explanation(
        "tensors that no variable holds", links, [sources.writes_in_place] * in_place
    )


def _in_a_native_cycle(tensor: Any) -> Explanation | None:
    """One that runs through torch's C++ code, where the collector cannot see it."""
    has_graph = tensor.is_leaf and tensor.grad is not None and tensor.grad.grad_fn is not None
    name = "grad" if has_graph else "_backward_hooks" if tensor._backward_hooks else None
    links = chain.around(tensor, name) if name else []
    if not name or not links:
        return None
    return Explanation(
        f"a cycle through .{name}", links, [sources.adds_to(name), sources.sets_attribute(name)]
    )


def _by_its_holders(tensor: Any, snapshot: Snapshot) -> Explanation | None:
    level, seen, methods = [tensor], {id(tensor)}, []
    for _ in range(_MAX_LEVELS):
        for holder in (thing for thing in level if not chain.is_plain(thing)):
            if found := _in_a_cycle(holder):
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
    return Explanation(f"the callback {name}", links, [sources.hands_over(name)])


def _holders_of(level: list[Any], seen: set[int], snapshot: Snapshot) -> list[Any]:
    found = [
        holder
        for holder in gc.get_referrers(*level)
        if holder is not level
        and id(holder) not in seen
        and is_private(holder)
        and type(holder) not in (Record, types.FrameType, _Orphans)
        and not (type(holder) in (list, tuple) and sum(map(is_tensor, holder)) > 2)
        and not snapshot.owns(holder)
    ][:_MAX_HOLDERS]
    seen.update(map(id, found))
    return found


def _on_its_context(output: Any) -> Explanation | None:
    for name in (name for name, value in attributes(output.grad_fn).items() if value is output):
        links = chain.around(output.grad_fn, name)
        return Explanation(f"a cycle through ctx.{name}", links, [sources.sets_attribute(name)])
    return None


def _in_a_cycle(holder: Any) -> Explanation | None:
    """The attribute to blame is one that holds a function, or else the first that leads back."""
    named = sorted(attributes(holder).items(), key=lambda item: not callable(item[1]))
    for name, value in named:
        if is_private(value) and id(holder) in Heap([value]).objects:
            tests = [sources.adds_to(name), sources.sets_attribute(name)]
            label = f"a cycle through {type(holder).__name__}.{name}"
            return Explanation(label, chain.around(holder, name), tests)
    return None
