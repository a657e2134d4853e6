"""Measures what a collection would free. Nothing is freed, since that would run the job's finalizers."""

from __future__ import annotations

import collections
import gc
import itertools
import sys
import types
from dataclasses import replace
from typing import Any

from ..chain import is_plain
from ..heap import Limits
from ..messages import Description, Garbage
from ..ownership import Ownership
from . import orphans
from .descriptions import installed_files
from .roots import Root
from .snapshot import Snapshot

#: Finding it reads every object, so a copy would get all the pages of a larger heap.
_MAX_OBJECTS, _BATCH = 4_000_000, 10_000
_MAX_TRIED = 20


def measured(live: Snapshot, ownership: Ownership, limits: Limits | None) -> Garbage | None:
    """Weigh the garbage, without what the `live` walk has found, and describe its heaviest cycle."""
    if sys.getallocatedblocks() > _MAX_OBJECTS:
        return None
    objects = gc.get_objects()
    reachable = _reachable(objects)
    unreachable = [thing for thing in objects if id(thing) not in reachable]
    snapshot = Snapshot(limits, {})
    snapshot.heap.passed_over.update(reachable, live.heap.objects)
    snapshot.scale.buffers.update(live.scale.buffers)
    # Each instance in turn takes all that it leads to, and so the whole of its cycle.
    for thing in sorted(unreachable, key=_is_anonymous):
        snapshot.add([Root("", thing, None, "")])
    snapshot.weigh()
    heaviest = sorted(snapshot.roots, key=lambda root: -root.amount.total)[:_MAX_TRIED]
    for thing in (root.thing for root in heaviest if not _is_anonymous(root.thing)):
        if cycle := orphans.in_a_cycle(thing, ownership, limits):
            # The objects that are still in use belong to the code that makes these.
            in_use = installed_files(map(type, live.heap.objects.values()), ownership)
            files = [*dict.fromkeys([*cycle.libraries, *in_use])]
            tests = [("calls", type(thing).__name__), *cycle.tests]
            return Garbage(snapshot.total.total, replace(cycle, tests=tests, libraries=files))
    return Garbage(
        snapshot.total.total, Description(orphans.ORPHANS, "garbage", (), kind="garbage")
    )


def _reachable(objects: list[Any]) -> set[int]:
    """Return the ids of those objects that are not garbage.

    The search starts from the ones that have more references than the others account for.
    """
    inner: collections.Counter[int] = collections.Counter()
    for start in range(0, len(objects), _BATCH):
        inner.update(map(id, gc.get_referents(*objects[start : start + _BATCH])))
    own = next(map(sys.getrefcount, [[]]))
    counts = zip(map(id, objects), map(sys.getrefcount, objects))  # noqa: B905
    level = [*itertools.compress(objects, [count - own > inner[key] for key, count in counts])]
    unseen = {*map(id, objects)}.difference(map(id, level))
    while level:
        level = [*{id(o): o for o in gc.get_referents(*level) if id(o) in unseen}.values()]
        unseen.difference_update(map(id, level))
    return {*map(id, objects)} - unseen


def _is_anonymous(thing: object) -> bool:
    return is_plain(thing) or type(thing) in (types.FunctionType, types.MethodType)
