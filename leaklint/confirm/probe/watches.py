"""What one finding is measured by. Each counts only memory that its own line holds."""

from __future__ import annotations

import contextlib
import gc
import sys
import types
import weakref
from typing import Any, NamedTuple

import torch

from .heap import Heap, is_node, is_tensor
from .meter import Amount, amount_of

_ENTRIES = (BaseException, types.TracebackType)


class Reading(NamedTuple):
    kept: Amount
    #: How many of the objects are alive because something else holds them.
    held_elsewhere: int = 0
    #: Whether the cycles are made of Python objects alone, which the collector is sure to free.
    is_collectable: bool = False


class _Reference:
    """Weak where the object allows it. Lists and dicts do not, so those are let go by `prune`."""

    def __init__(self, thing: object, attribute: str | None) -> None:
        self.attribute, self.hits = attribute, 0
        self.strong: object = None
        self._weak: weakref.ref[Any] | None = None
        try:
            self._weak = weakref.ref(thing)
        except TypeError:
            self.strong = thing

    def get(self) -> Any:
        return self.strong if self._weak is None else self._weak()

    def target(self) -> Any:
        """The object, or its attribute."""
        if self.attribute is None or self.get() is None:
            return self.get()
        return getattr(self.get(), self.attribute, None)

    @property
    def is_dead(self) -> bool:
        # Two references are this one and getrefcount's own.
        return self.get() is None or (self.strong is not None and sys.getrefcount(self.strong) <= 2)


class Watch:
    """Everything that the flagged container or attribute holds."""

    #: Whether every turn counts once the line has run, rather than those in which it runs.
    is_lasting = False

    def __init__(self) -> None:
        self._seen: dict[object, _Reference] = {}
        self._next_prune = 0

    def see(self, thing: object, attribute: str | None, variable: int | None = None) -> None:
        """Note what the line has just touched. A variable stands only for its latest value."""
        key = (id(thing), attribute) if variable is None else variable
        known = self._seen.get(key)
        if known is None or known.get() is not thing:
            hits = known.hits if known and variable is not None else 0
            if len(self._seen) >= self._next_prune:
                self.prune()
            known = self._seen[key] = _Reference(thing, attribute)
            known.hits = hits
        known.hits += 1

    def prune(self) -> None:
        self._seen = {key: found for key, found in self._seen.items() if not found.is_dead}
        self._next_prune = 2 * len(self._seen)

    def read(self) -> Reading:
        held = self._holdings().objects.values()
        # Hooks and exceptions pile up even where they hold no tensors.
        entries = sum(issubclass(type(thing), _ENTRIES) for thing in held)
        return Reading(amount_of(held)._replace(objects=entries + self._table_entries()))

    def begin(self) -> None:
        """Called before the flagged expression, and `end` after it, for a watch of its result."""

    def end(self) -> None:
        pass

    def example(self) -> tuple[Any, str | None, bool]:
        """An object and attribute to draw the chain through, and whether it is a cycle."""
        live = [found for found in self._seen.values() if found.target() is not None]
        found = max(live, key=lambda found: found.hits, default=None)
        return (found.get(), found.attribute, False) if found else (None, None, False)

    def cut(self) -> bool:
        """Let go of what is held, if that can be done from outside. Only a control does this."""
        live = (found for found in self._seen.values() if found.target() is not None)
        return False not in list(map(_emptied, live))

    def _table_entries(self) -> int:
        """One function that is registered many times is one object, and many hooks."""
        tables = (f.target() for f in self._seen.values() if (f.attribute or "").endswith("_hooks"))
        return max((len(table or ()) for table in tables), default=0)

    def _holdings(self) -> Heap:
        # A holder that was filled once has not grown: a dozen layers each hold their own state.
        targets = (
            found.target() for found in self._seen.values() if found.hits > 1 or self.is_lasting
        )
        return Heap(target for target in targets if target is not None)


class LastingWatch(Watch):
    """The same for an object that is made once and grows as it is used."""

    is_lasting = True


class GraphWatch(Watch):
    """The graphs that the flagged container or attribute holds, and what those hold."""

    def read(self) -> Reading:
        heap = self._holdings()
        attached = [key for key, thing in heap.objects.items() if _has_graph(thing)]
        return Reading(amount_of(heap.objects[key] for key in heap.reach(attached)))


class ValuesWatch(GraphWatch):
    """The graphs of the values that the flagged expression has given, while those are alive."""

    def see(self, thing: object, attribute: str | None, variable: int | None = None) -> None:
        if not isinstance(thing, (dict, list, tuple)):
            super().see(thing, None)
            return
        for part in thing.values() if isinstance(thing, dict) else thing:
            self.see(part, None)

    def _holdings(self) -> Heap:
        return Heap(found.get() for found in self._seen.values())

    def cut(self) -> bool:
        return False


class RegistryWatch(Watch):
    """What nothing but the flagged container keeps alive."""

    #: In a made-up snippet everything has been dropped, whatever else holds it.
    nothing_is_in_use = False

    def read(self) -> Reading:
        holders = {id(found.target()) for found in self._seen.values()}
        heap = Heap(found.target() for found in self._seen.values())
        outside = set() if self.nothing_is_in_use else heap.referenced_from_outside()
        in_use = heap.reach(outside, avoid=holders.__contains__)
        kept = heap.objects.keys() - in_use - holders
        owners = sum(_is_owner(heap.objects[key]) for key in kept)
        amount = amount_of(heap.objects[key] for key in kept)._replace(objects=owners)
        return Reading(amount, sum(_is_owner(heap.objects[key]) for key in in_use))


class CycleWatch(Watch):
    """The objects that nothing uses any more, and that the flagged reference leads back to."""

    def __init__(self) -> None:
        super().__init__()
        self._dropped: list[_Reference] = []
        #: Whether an object that was seen dropped has since gone, which takes a collection.
        self.has_lost_a_cycle = False

    def read(self) -> Reading:
        heap, cyclic, dropped = self._survey()
        kept = amount_of(heap.objects[key] for key in dropped)
        lost = cyclic & dropped
        self.has_lost_a_cycle |= any(found.get() is None for found in self._dropped)
        self._dropped = [found for found in self._seen.values() if id(found.get()) in lost]

        def is_native(key: int) -> bool:
            return is_tensor(heap.objects[key]) or is_node(heap.objects[key])

        latest = [id(found.get()) for found in self._dropped[-1:]]
        is_collectable = all(key in heap.reach(heap.children(key), is_native) for key in latest)
        # An object that was built without tensors is still in a cycle.
        kept = kept._replace(objects=len(lost))
        # Those alive for a reason that the walk cannot see must not pass for freed.
        others = sum(found.get() is not None for found in self._seen.values()) - len(self._dropped)
        return Reading(kept, others, is_collectable and bool(latest))

    def example(self) -> tuple[Any, str | None, bool]:
        found = next(iter(self._dropped_now()), None)
        return (found.get(), found.attribute, True) if found else (None, None, True)

    def cut(self) -> bool:
        linked = [found for found in self._dropped_now() if found.attribute]
        for found in linked:
            if found.get() is not None:
                setattr(found.get(), str(found.attribute), None)
        return bool(linked)

    def _dropped_now(self) -> list[_Reference]:
        _, cyclic, dropped = self._survey()
        lost = cyclic & dropped
        return [found for found in self._seen.values() if id(found.get()) in lost]

    def _survey(self) -> tuple[Heap, set[int], set[int]]:
        """The heap, the objects that are in a cycle, and all that only such cycles keep alive."""
        live = [found for found in self._seen.values() if found.get() is not None]
        heap = Heap(found.get() for found in live)
        cyclic = {id(found.get()) for found in live if _leads_back(heap, found)}
        ours = [id(found.strong) for found in live if found.strong is not None]
        in_use = heap.reach(heap.referenced_from_outside(ours))
        return heap, cyclic, heap.reach(cyclic - in_use, avoid=in_use.__contains__)

    def release_from_other_holders(self) -> bool:
        """Take the objects out of any container that is not their own, as the control."""
        subjects = [thing for thing in (f.get() for f in self._seen.values()) if thing is not None]
        own = set(Heap(subjects).objects)
        wrappers = [
            other
            for other in gc.get_referrers(*subjects)
            if id(other) not in own and (callable(other) or type(other) is tuple)
        ]
        entries = {id(thing) for thing in (*subjects, *wrappers)}
        released = False
        for holder in gc.get_referrers(*subjects, *wrappers) if subjects else ():
            if id(holder) not in own and holder is not subjects and holder is not wrappers:
                released |= _remove(holder, entries)
        return released


class GradientWatch(CycleWatch):
    """Dropped tensors that their gradients keep alive, or else the largest graph on a live one."""

    def see(self, thing: object, attribute: str | None, variable: int | None = None) -> None:
        super().see(thing, "grad", variable)

    def read(self) -> Reading:
        heap, _, dropped = self._survey()
        live = (found.target() for found in self._seen.values() if id(found.get()) not in dropped)
        graphs = [heap.reach([id(grad)]) for grad in live if _has_graph(grad)]
        kept = dropped | max(graphs, key=len, default=set())
        return Reading(amount_of(heap.objects[key] for key in kept))

    def example(self) -> tuple[Any, str | None, bool]:
        dropped = super().example()
        return dropped if dropped[0] is not None else Watch.example(self)


class LeavesWatch(GradientWatch):
    """The same for each parameter that a loss was computed from."""

    def see(self, thing: Any, attribute: str | None, variable: int | None = None) -> None:
        pending = [
            loss.grad_fn for loss in (thing if isinstance(thing, (list, tuple)) else [thing])
        ]
        seen = set()
        for node in pending:
            if node is not None and node not in seen:
                seen.add(node)
                pending += [following for following, _ in node.next_functions]
                if hasattr(type(node), "variable"):
                    super().see(node.variable, None)


class ResultWatch(Watch):
    """What the flagged expression made, as far as that outlives it."""

    def __init__(self) -> None:
        super().__init__()
        self._before: set[int] = set()
        self._traced_before = 0
        self._traced_nodes = 0
        self._constants: list[Any] = []

    def begin(self) -> None:
        self._traced_before = len(_traced_nodes())
        self._before = {id(thing) for thing in gc.get_objects(0) if _is_recorded(thing)}

    def cut(self) -> bool:
        return False

    def example(self) -> tuple[Any, str | None, bool]:
        made = (found.get() for found in self._seen.values())
        return (
            next((t for t in (*made, *self._constants) if type(t) is torch.Tensor), None),
            None,
            False,
        )

    def end(self) -> None:
        for thing in gc.get_objects(0):
            if id(thing) not in self._before and _is_recorded(thing):
                self.see(thing, None)
        # torch.jit.trace keeps its graph, and the constants in it, in C++.
        added = _traced_nodes()[self._traced_before :]
        valued = (node for node in added if node.hasAttribute("value"))
        self._constants += [node.t("value") for node in valued if node.kindOf("value") == "t"]
        self._traced_nodes += len(added)

    def read(self) -> Reading:
        amount = amount_of([*(found.get() for found in self._seen.values()), *self._constants])
        return Reading(amount.plus(Amount(nodes=self._traced_nodes)))


KINDS = {
    "holder": Watch,
    "lasting": LastingWatch,
    "leaves": LeavesWatch,
    "graph": GraphWatch,
    "values": ValuesWatch,
    "registry": RegistryWatch,
    "cycle": CycleWatch,
    "gradient": GradientWatch,
    "result": ResultWatch,
}


def _emptied(found: _Reference) -> bool:
    target = found.target()
    if found.attribute:
        setattr(found.get(), found.attribute, None)
    elif is_tensor(target) and target._base is None:
        target.detach_()
    elif clear := getattr(target, "cache_clear", None) or getattr(target, "clear", None):
        clear()
    else:
        return False
    return True


def _has_graph(thing: Any) -> bool:
    with contextlib.suppress(RuntimeError):
        return is_node(thing) or (is_tensor(thing) and thing.grad_fn is not None)
    return False


def _is_owner(thing: object) -> bool:
    """Whether it is an instance of a class written in Python."""
    return bool(type(thing).__flags__ & (1 << 9)) and not is_tensor(thing) and not is_node(thing)


def _is_recorded(thing: object) -> bool:
    return is_tensor(thing) or type(thing).__module__ == "torch.fx.node"


def _traced_nodes() -> list[Any]:
    state = torch._C._get_tracing_state()
    return list(state.graph().nodes()) if state else []


def _leads_back(heap: Heap, found: _Reference) -> bool:
    subject = id(found.get())
    starts = heap.children(subject) if found.attribute is None else [id(found.target())]
    return subject in heap.reach(starts)


def _remove(holder: Any, entries: set[int]) -> bool:
    size = len(holder) if isinstance(holder, (list, set, dict)) else 0
    if isinstance(holder, list):
        holder[:] = [entry for entry in holder if id(entry) not in entries]
    elif isinstance(holder, set):
        holder -= {entry for entry in holder if id(entry) in entries}
    elif isinstance(holder, dict):
        for key in [k for k, entry in holder.items() if id(entry) in entries or id(k) in entries]:
            del holder[key]
    return bool(size) and len(holder) < size
