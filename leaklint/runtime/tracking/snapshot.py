"""One walk of the heap, which gives each object to the first holder that leads to it.

Of a long or growing container only some entries are walked, and stand for the rest. So the cost is
that of the program's structure, however many objects it has.
"""

from __future__ import annotations

import collections
import gc
import itertools
import sys
import types
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from ..heap import is_node, native_edges
from ..importing import loaded
from ..recording.chain import variables
from ..units import NODE_BYTES
from . import weights
from .roots import Root, attributes, length
from .weights import ATOMS, Weight

_MAX_OBJECTS, _MAX_NODES = 200_000, 30_000
#: A container that does not change is walked whole up to this length.
_LONG = 600
_SAMPLE, _NESTED_SAMPLE = 16, 3
#: A holder of less is not followed.
_LEAST_BYTES = 200
_SKIPPED = (type, types.ModuleType, types.CodeType, types.BuiltinFunctionType)
_PROBE_PACKAGE = __name__.rpartition(".tracking")[0] + "."
_SEQUENCES = (list, tuple, collections.deque, set, frozenset)
#: How a record is reached from its parent. A label follows from this and its key.
ROOT, ATTRIBUTE, ITEM, OTHER = range(4)

Key = tuple[int, Any]
#: By id, each container's length, and for how many more snapshots it counts as changing.
Lengths = dict[int, tuple[int, int]]
_CHANGING_FOR = 3


class Record:
    __slots__ = ("entry", "how", "key", "parent", "scale", "thing", "totals", "weight")

    def __init__(self, thing: Any, parent: Record | None, how: int, key: Any) -> None:
        self.thing, self.parent, self.how, self.key = thing, parent, how, key
        #: The entry of a sampled container that it is, or is part of.
        self.entry: Record | None = parent.entry if parent else None
        #: How many of its like it stands for in its parent; 0 if several entries share it.
        self.scale = 1.0
        self.weight: Weight | int = 0
        self.totals: list[float] = []

    @property
    def slot(self) -> Key | None:
        """What it is held by, the same in every snapshot. None inside a sampled entry."""
        if self.how == ROOT:
            return id(self.key.owner), self.key.name
        if self.entry or self.how == OTHER or self.parent is None:
            return None
        return id(self.parent.thing), self.key

    @property
    def total(self) -> Weight:
        return Weight(*map(round, self.totals))._replace(entries=length(self.thing))

    def path(self) -> list[Record]:
        found = [self]
        while found[-1].parent:
            found.append(found[-1].parent)
        return found[::-1]


class Snapshot:
    """It refers to all that it has walked, and so must be closed before the program goes on."""

    def __init__(self, lengths: Lengths) -> None:
        """`lengths`: those of the last snapshot."""
        self._old_lengths = lengths
        self.lengths: Lengths = {}
        self.records: list[Record] = []
        self.seen: dict[int, Record] = {}
        #: The records whose graphs were too long to walk.
        self.cut_short: list[Record] = []
        #: What the tensors and graphs of the entries that were not walked are taken to be.
        self.extrapolated = 0.0
        self._with_graphs: list[Record] = []
        self._nodes: dict[int, Any] = {}
        self._parts: dict[Record | None, list[Record]] = {}
        self._walked = 0
        self._visitors: dict[type, Callable[[Record], None] | None] = {}
        self._tensor = loaded("torch", "Tensor")

    @property
    def is_full(self) -> bool:
        return len(self.records) >= _MAX_OBJECTS

    def add(self, roots: Iterable[Root]) -> None:
        """Breadth first, so that each object gets its shortest chain from these."""
        for root in roots:
            self._reach(root.value, None, ROOT, root)
        while self._walked < len(self.records) and not self.is_full:
            record = self.records[self._walked]
            self._walked += 1
            if visit := self._visitors.get(type(record.thing)):
                visit(record)

    def add_under(self, parent: Record, things: Iterable[Any]) -> None:
        for thing in things:
            self._reach(thing, parent, OTHER, "")
        self.add(())

    def owns(self, thing: object) -> bool:
        """Whether it is one of the snapshot's own tables."""
        return thing is self._nodes

    def add_graphs(self) -> None:
        """A graph goes to its oldest holder, and to a plain variable only if it has no other."""
        heads, self._with_graphs = self._with_graphs, []
        heads.sort(key=lambda r: (r.how == ROOT, _age(r.thing.grad_fn)))
        for record in heads:
            self._graph(record)

    def add_up(self) -> None:
        scales: dict[Record | None, float] = {None: 1.0}
        for record in self.records:
            scale = scales[record] = record.scale * scales[record.parent] or 1.0
            weight = record.weight
            if isinstance(weight, int):
                record.totals = [weight * scale]
            else:
                record.totals = [part * scale for part in weight]
                self.extrapolated += (weight.tensor_bytes + weight.nodes * NODE_BYTES) * (scale - 1)
        for record in reversed(self.records):
            if record.parent:
                _add_to(record.parent.totals, record.totals)

    def holders(self, followed: Container[object] | None) -> Iterator[tuple[Key, Record]]:
        """Those of some weight, and those that are `followed` already. With None, all."""
        for record in self.records:
            is_heavy = (
                record.totals[0] >= _LEAST_BYTES or self.lengths.get(id(record.thing), (0, 0))[1]
            )
            if (slot := record.slot) and (is_heavy or followed is None or slot in followed):
                yield slot, record

    def parts_of(self, record: Record | None) -> list[Record]:
        """Those of None are the roots."""
        if not self._parts:
            for part in self.records:
                self._parts.setdefault(part.parent, []).append(part)
        return self._parts.get(record, [])

    def under(self, record: Record) -> list[Record]:
        found = [record]
        for outer in found:
            found += self.parts_of(outer)
        return found

    def close(self) -> None:
        """Its records are in cycles, and would otherwise keep their objects until a collection."""
        for record in self.records:
            record.thing = record.key = record.entry = record.parent = None
        self.records, self.seen, self._nodes, self._visitors, self._parts = [], {}, {}, {}, {}

    def _reach(self, thing: Any, parent: Record | None, how: int, key: Any) -> Record | None:
        kind = type(thing)
        if kind not in self._visitors:
            self._visitors[kind] = self._visitor(kind)
        if self._visitors[kind] is None:
            return None
        return self._record(id(thing), thing, parent, how, key)

    def _record(
        self, identity: int, thing: Any, parent: Record | None, how: int, key: Any
    ) -> Record | None:
        known = self.seen.get(identity)
        if known is None:
            record = self.seen[identity] = Record(thing, parent, how, key)
            self.records.append(record)
            return record
        if known.entry and parent and (parent.entry or parent) is not known.entry:
            is_sibling = parent.entry is not None or parent is known.entry.parent
            known.scale = 0 if is_sibling else known.scale
        self._note_other_holder(known, parent, key)
        return None

    def _note_other_holder(self, known: Record, parent: Record | None, key: Any) -> None:
        """For the report of what holds memory now, which overrides this."""

    def _visitor(self, kind: type) -> Callable[[Record], None] | None:
        if issubclass(kind, _SKIPPED) or kind in (int, float, bool, complex, type(None)):
            return None
        if issubclass(kind, loaded("IPython.core.interactiveshell", "InteractiveShell")):
            return None  # it leads to every variable, under names that no user knows
        if str(type.__getattribute__(kind, "__module__")).startswith(_PROBE_PACKAGE):
            return None
        visitors: list[tuple[Any, Callable[[Record], None]]] = [
            (self._tensor, self._of_tensor),
            (loaded("torch.nn", "Module"), self._of_module),
            (loaded("numpy", "ndarray"), self._of_array),
            (loaded("matplotlib.figure", "Figure"), _of_figure),
            (loaded("PIL.Image", "Image"), _of_image),
            ((str, bytes, bytearray), _of_text),
            (dict, self._of_dict),
            (_SEQUENCES, self._of_sequence),
            (types.FunctionType, self._of_function),
            (types.FrameType, self._of_frame),
        ]
        return next((visit for base, visit in visitors if issubclass(kind, base)), self._of_object)

    # Each of these weighs a record, and reaches what it refers to.

    def _of_object(self, record: Record) -> None:
        thing = record.thing
        record.weight = weights.shallow_bytes(thing)
        own = self._attributes(record)
        for other in gc.get_referents(thing):
            if other is not own:
                self._reach(other, record, OTHER, "")

    def _of_module(self, record: Record) -> None:
        record.weight = Weight(weights.MODULE_BYTES, modules=1)
        self._attributes(record)

    def _attributes(self, record: Record) -> Any:
        own = attributes(record.thing)
        for name, value in list(own.items()):
            # A module has a dozen tables of hooks, nearly always empty.
            is_empty = type(value) in (dict, collections.OrderedDict, set) and not value
            if not is_empty:
                self._reach(value, record, ATTRIBUTE, name)
        return own

    def _of_dict(self, record: Record) -> None:
        table = record.thing
        count = dict.__len__(table)
        if _is_a_namespace(table):
            return
        record.weight = weights.shallow_bytes(table)
        stride = self._stride(record, count)
        items = list(
            itertools.islice(dict.items(table), (count - 1) % (stride or 1), None, stride or 1)
        )
        for key, value in items:
            self._entry(value, record, key, count / len(items), bool(stride))
            if type(key) not in (str, int) or stride:
                self._entry(key, record, ..., count / len(items), bool(stride))
        if type(table) is not dict:
            self._attributes(record)

    def _of_sequence(self, record: Record) -> None:
        thing = record.thing
        base: Any = next(base for base in _SEQUENCES if issubclass(type(thing), base))
        count, record.weight = base.__len__(thing), weights.shallow_bytes(thing)
        stride = self._stride(record, count)
        places = range((count - 1) % (stride or 1), count, stride or 1)
        if base in (list, tuple):
            items = base.__getitem__(thing, slice(places.start, None, places.step))
        else:
            items = list(itertools.islice(base.__iter__(thing), places.start, None, places.step))
        for place, item in zip(places, items):  # noqa: B905
            self._entry(item, record, place, count / len(items), bool(stride))
        if type(thing) is not base:
            self._attributes(record)

    def _stride(self, record: Record, count: int) -> int:
        """0 where each entry is a holder of its own."""
        if record.entry:
            return max(count // _NESTED_SAMPLE, 1) if count > _SAMPLE else 0
        before, changing = self._old_lengths.get(id(record.thing), (count, 0))
        has_changed = before != count and type(record.thing) is not tuple
        changing = _CHANGING_FOR if has_changed else max(changing - 1, 0)
        self.lengths[id(record.thing)] = count, changing
        is_sampled = changing or count > _LONG or _is_data(record.thing, count)
        return max(count // _SAMPLE, 1) if is_sampled else 0

    def _entry(self, item: Any, holder: Record, key: Any, scale: float, is_sample: bool) -> None:
        if type(item) in ATOMS and type(item) not in (str, bytes):
            assert isinstance(holder.weight, int)
            holder.weight += int(sys.getsizeof(item) * scale) if item else 0
            return
        is_named = type(key) in (str, int)
        how = ITEM if is_named else OTHER
        label = key if is_named else "a key" if key is ... else "[…]"
        if (record := self._reach(item, holder, how, label)) and is_sample:
            record.entry, record.scale = record, scale

    def _of_function(self, record: Record) -> None:
        function = record.thing
        record.weight = weights.shallow_bytes(function)
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells):  # noqa: B905
            for value in gc.get_referents(cell):
                self._reach(value, record, ATTRIBUTE, f"<{name}>")
        for position, value in enumerate(function.__defaults__ or ()):
            self._reach(value, record, ATTRIBUTE, f"<default {position}>")
        for other in gc.get_referents(function):  # asking for its attributes would make the dict
            if type(other) is dict and other and not _is_a_namespace(other):
                self._reach(other, record, OTHER, "")

    def _of_frame(self, record: Record) -> None:
        """One that a traceback keeps. The frames that called it are not its own."""
        record.weight = weights.shallow_bytes(record.thing)
        if record.thing.f_locals is not record.thing.f_globals:
            for name, value in variables(record.thing).items():
                self._reach(value, record, OTHER, f"its variable {name}")

    def _of_array(self, record: Record) -> None:
        array = loaded("numpy", "ndarray")
        base, size = array.base.__get__(record.thing), array.nbytes.__get__(record.thing)
        record.weight = Weight(size, array_bytes=size) if base is None else 0
        self._reach(base, record, OTHER, "")

    def _of_tensor(self, record: Record) -> None:
        tensor = record.thing
        record.weight = weights.shallow_bytes(tensor)
        for identity, weight in weights.storages(tensor):
            if storage := self._record(identity, None, record, OTHER, None):
                storage.weight = weight
        for label, other in native_edges(tensor):
            if label == "grad_fn":
                self._with_graphs.append(record)
            else:
                self._reach(other, record, OTHER if label == "_base" else ATTRIBUTE, label)
        self._reach(tensor._backward_hooks, record, ATTRIBUTE, "_backward_hooks")
        if type(tensor) is not self._tensor:
            self._attributes(record)

    def _graph(self, record: Record) -> None:
        pending, nodes, saved = [record.thing.grad_fn], 0, Weight()
        while pending:
            thing = pending.pop()
            if id(thing) in self._nodes:
                continue
            if len(self._nodes) > _MAX_NODES:
                self.cut_short.append(record)
                break
            self._nodes[id(thing)] = thing
            if is_node(thing):
                nodes += not hasattr(type(thing), "variable")
                pending += filter(self._is_tensor, attributes(thing).values())  # a custom context's
            else:
                for identity, weight in weights.storages(thing):
                    if identity not in self.seen:
                        self.seen[identity] = record
                        saved = Weight(*map(sum, zip(saved, weight)))  # noqa: B905
            pending += (other for _, other in native_edges(thing) if id(other) not in self.seen)
        graph = Record(record.thing.grad_fn, record, OTHER, "grad_fn")
        graph.weight = saved._replace(bytes=saved.bytes + nodes * NODE_BYTES, nodes=nodes)
        self.records.append(graph)
        self._walked += self._walked == len(self.records) - 1

    def _is_tensor(self, thing: Any) -> bool:
        return issubclass(type(thing), self._tensor)


def _is_a_namespace(table: Any) -> bool:
    return dict.__contains__(table, "__spec__") or dict.__contains__(table, "__builtins__")


def _is_data(table: Any, count: int) -> bool:
    """Whether it is a list of many things other than a model's parts, which are then much alike."""
    if count <= 2 * _SAMPLE or type(table) not in (list, tuple):
        return False
    return not issubclass(type(table[0]), loaded("torch.nn", "Module"))


def _of_figure(record: Record) -> None:
    record.weight = weights.of_figure(record.thing)


def _of_image(record: Record) -> None:
    record.weight = weights.of_image(record.thing)


def _of_text(record: Record) -> None:
    record.weight = weights.shallow_bytes(record.thing)


def _age(node: Any) -> int:
    return int(node._sequence_nr()) if hasattr(node, "_sequence_nr") else 0


def _add_to(totals: list[float], parts: list[float]) -> None:
    if len(parts) == 1:
        totals[0] += parts[0]
    else:
        totals[:] = map(sum, itertools.zip_longest(totals, parts, fillvalue=0))
