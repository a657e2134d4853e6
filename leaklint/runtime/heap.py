"""The one walk of the heap: from given objects, through Python's references and autograd's."""

from __future__ import annotations

import collections
import gc
import itertools
import os
import sys
import types
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

from .importing import loaded

#: The folder of the probe's own code.
PROBE = os.path.dirname(__file__) + os.sep
CACHE: Any = type(cache(id))

_PROBE_PACKAGE = __name__.rpartition(".")[0] + "."
_SHARED = (type, types.ModuleType, types.CodeType, bool, type(None))
_ATOMS = (int, float, str, bytes, complex)
_CONTAINERS: tuple[Any, ...] = (list, tuple, dict, set, frozenset, collections.deque)
#: How the walk treats the objects of a class.
_SKIP, _LEAF, _PLAIN, _CONTAINER, _ARRAY, _TENSOR, _NODE, _SCRIPT = range(8)
#: A sample of a long list is taken in this many runs of neighbours, which share memory pages.
_RUNS = 16


class Limits(NamedTuple):
    """The limits that keep a walk of a very large heap from copying all its pages."""

    #: A container with more entries is estimated from so many. Once the walk has found `objects`,
    #: that is `later_entries`.
    entries: int
    objects: int
    later_entries: int
    nodes: int


class UnsupportedTorch(Exception):
    """This torch lacks a private attribute that the walk needs."""


def is_tensor(thing: object) -> bool:
    """Return whether an object is a torch tensor. Other frameworks' tensors hide no references."""
    # Not isinstance: that asks proxies for their __class__.
    return issubclass(type(thing), getattr(sys.modules.get("torch"), "Tensor", ()))


def is_scripted(thing: object) -> bool:
    return issubclass(type(thing), loaded("torch._C", "ScriptModule"))


def is_node(thing: object) -> bool:
    return is_node_class(type(thing))


def age_of(node: object) -> int:
    """Return the number of a graph node among those that its thread has made, or 0 if it has none."""
    return int(getattr(node, "_sequence_nr", int)())


def is_node_class(kind: type) -> bool:
    defined = (vars(base) for base in type.__getattribute__(kind, "__mro__"))
    return any("next_functions" in names and "register_prehook" in names for names in defined)


def is_namespace(table: Any) -> bool:
    """Return whether a dict holds the variables of a module."""
    return dict.__contains__(table, "__spec__") or dict.__contains__(table, "__builtins__")


def is_private(thing: Any) -> bool:
    """Return whether an object can belong to one owner. Numbers, strings, classes and modules cannot."""
    kind = type(thing)
    return not (
        issubclass(kind, _SHARED) or kind in _ATOMS or (kind is dict and is_namespace(thing))
    )


def length(table: Any) -> int:
    """Return the length of a container or a cache, and 0 for all else. No code of its class runs."""
    kind = type(table)
    if kind is CACHE:
        return int(table.cache_info().currsize)
    return next((base.__len__(table) for base in _CONTAINERS if issubclass(kind, base)), 0)


def _role_of(kind: type) -> int:
    shell = loaded("IPython.core.interactiveshell", "InteractiveShell")
    # A shell and its parts lead to every variable, under names that no user knows.
    if issubclass(kind, (*_SHARED, shell)):
        return _SKIP
    module = str(vars(kind).get("__module__"))
    is_a_service = issubclass(kind, loaded("traitlets.config", "Configurable"))
    if module.startswith((_PROBE_PACKAGE, "ipykernel.", *["IPython."] * is_a_service)):
        return _SKIP
    if any(kind is atom for atom in _ATOMS):
        return _LEAF
    roles = (
        (_CONTAINERS, _CONTAINER),
        (loaded("torch", "Tensor"), _TENSOR),
        (loaded("numpy", "ndarray"), _ARRAY),
        (loaded("torch._C", "ScriptModule"), _SCRIPT),
    )
    other = _NODE if is_node_class(kind) else _PLAIN
    return next((role for bases, role in roles if issubclass(kind, bases)), other)


class Heap:
    """Everything that some objects lead to, short of classes, modules and running frames.

    The walk is breadth first, so each object's first holder lies on a shortest chain to it.
    """

    def __init__(self, starts: Iterable[object] = (), limits: Limits | None = None) -> None:
        #: By id, in the order in which they were reached.
        self.objects: dict[int, Any] = {}
        #: The id of each object's first holder. That of a start is 0, or the one that it was given.
        self.holders: dict[int, int] = {}
        #: How many of its like an entry of a sampled container stands for.
        self.scales: dict[int, float] = {}
        #: The graph nodes at which the limit ended the walk.
        self.cut_short: list[int] = []
        self.limits, self._nodes, self._found = limits, 0, 0
        self._roles: dict[int, int] = {}
        self._native: dict[int, list[tuple[str, Any]]] = {}
        self._with_graphs: list[tuple[Any, Any]] = []
        #: The ids of the objects at which the walk stops.
        self.passed_over = {id(frame) for frame in running_frames()}
        self.add(starts)
        self.add_graphs()

    def add(self, starts: Iterable[object], holder: int = 0) -> None:
        """Walk on from these objects, and leave the graphs of tensors for `add_graphs`."""
        objects, holders, roles = self.objects, self.holders, self._roles
        pending = collections.deque([(holder, list(starts))])
        while pending:
            outer, things = pending.popleft()
            for thing in things:
                key = id(thing)
                if key in objects:
                    continue
                role = roles.get(id(type(thing)))
                if role is None:
                    role = roles[id(type(thing))] = _role_of(type(thing))
                # A class is walked only if it is a start.
                if role == _SKIP and (outer or not issubclass(type(thing), type)):
                    continue
                if key in self.passed_over or (type(thing) is dict and is_namespace(thing)):
                    continue
                objects[key], holders[key] = thing, outer
                if role != _LEAF and (found := self._follow(thing, role)):
                    pending.append((key, found))

    def add_graphs(self) -> None:
        """Give each graph to its oldest holder, and to a plain variable only if it has no other."""

        def rank(head: tuple[Any, Any]) -> tuple[bool, int]:
            return not self.holders[id(head[0])], age_of(head[1])

        while self._with_graphs:
            heads, self._with_graphs = sorted(self._with_graphs, key=rank), []
            for tensor, node in heads:
                self.add([node], id(tensor))

    def native_edges(self, thing: object) -> list[tuple[str, Any]]:
        """Return the references in torch's C++ that the walk followed from an object.

        Asking torch again would give other objects.
        """
        return self._native.get(id(thing), [])

    def _follow(self, thing: Any, role: int) -> list[Any]:
        limits, key = self.limits, id(thing)
        if role == _CONTAINER:
            return self._entries(thing)
        found = gc.get_referents(thing)
        if role == _ARRAY:
            array = loaded("numpy", "ndarray")
            found.append(array.base.__get__(thing))
            if array.dtype.__get__(thing).kind == "O":  # the collector does not see its entries
                found += array.flat.__get__(thing)[: limits.entries if limits else None].flat
        elif role == _NODE and limits and self._nodes >= limits.nodes:
            self.cut_short.append(key)
        elif role in (_NODE, _TENSOR, _SCRIPT):
            self._nodes += role == _NODE
            self._native[key] = edges = native_edges(thing)
            self._with_graphs += [(thing, other) for label, other in edges if label == "grad_fn"]
            found += [other for label, other in edges if label != "grad_fn"]
        return found

    def _entries(self, table: Any) -> list[Any]:
        count, limits = length(table), self.limits
        self._found += count
        most = count
        if limits:
            most = limits.entries if self._found < limits.objects + count else limits.later_entries
        if count <= most:
            return _referents(table)
        first, rest = _sample(table, count, most)
        # The first run is not scaled, since it also gets all that the entries share.
        per_entry = 2 if issubclass(type(table), dict) else 1
        scale = (count * per_entry - len(first)) / len(rest)
        own = {id(entry) for entry in rest} - {id(entry) for entry in first}
        self.scales.update(dict.fromkeys(own - self.objects.keys(), scale))
        self._found -= count - most
        return [*first, *rest]

    def children(self, key: int) -> list[int]:
        thing = self.objects[key]
        found = [*_referents(thing), *(other for _, other in self.native_edges(thing))]
        if self._roles[id(type(thing))] == _ARRAY:
            found += self._follow(thing, _ARRAY)
        return [child for child in map(id, found) if child in self.objects]

    def reach(self, starts: Iterable[int], avoid: Callable[[int], bool] | None = None) -> set[int]:
        seen: set[int] = set()
        pending = list(starts)
        while pending:
            key = pending.pop()
            if key not in seen and key in self.objects and not (avoid and avoid(key)):
                seen.add(key)
                pending += self.children(key)
        return seen

    def referenced_from_outside(self, ours: Iterable[int] = ()) -> set[int]:
        """Return the ids of the objects with more references than the walk found, as the collector would.

        The caller must hold none of them, other than once each for those in `ours`.
        """
        found, autograds = self._inner_references()
        found.update(ours)
        spare = _spare_references({0: object()}, 0)
        return {
            key
            for key in self.objects
            if key not in autograds
            and _spare_references(self.objects, key) - spare - _native_references(self.objects[key])
            > found[key]
        }

    def _inner_references(self) -> tuple[collections.Counter[int], set[int]]:
        """Count the references among the objects, and list those that autograd owns."""
        found: collections.Counter[int] = collections.Counter()
        autograds = set()
        for key, thing in self.objects.items():
            found.update(map(id, gc.get_referents(thing)))
            for label, other in self.native_edges(thing):
                found[id(other)] += 2 if label.startswith("packed") else 1  # one is the walk's
            if is_tensor(thing):
                autograds.add(id(thing._backward_hooks))
            elif self._roles[id(type(thing))] == _NODE:
                autograds.add(key)
        return found, autograds


def _referents(thing: Any) -> list[Any]:
    """Return what an object refers to, with a dict's keys even where the collector omits them.

    It does so if they are all strings.
    """
    found = gc.get_referents(thing)
    if type(thing) is list or type(thing) is tuple:
        found.reverse()
    elif issubclass(type(thing), dict) and len(found) < 2 * dict.__len__(thing):
        found += dict.keys(thing)
    return found


def _sample(table: Any, count: int, most: int) -> tuple[list[Any], list[Any]]:
    """Return a container's first run of entries, and some later runs, without touching the others."""
    base = next(base for base in _CONTAINERS if issubclass(type(table), base))
    run = most // _RUNS
    if base in (list, tuple):
        starts = ((count - run) * number // (_RUNS - 1) for number in range(_RUNS))
        first, *rest = (base.__getitem__(table, slice(start, start + run)) for start in starts)
        return list(first), list(itertools.chain(*rest))
    entries = dict.items(table) if base is dict else table
    forwards = iter(entries) if base is dict else base.__iter__(table)
    later = forwards if base in (set, frozenset) else type(entries).__reversed__(entries)
    first, rest = list(itertools.islice(forwards, run)), list(itertools.islice(later, most - run))
    if base is dict:
        return list(itertools.chain(*first)), list(itertools.chain(*rest))
    return first, rest


def _spare_references(objects: dict[int, Any], key: int) -> int:
    return sys.getrefcount(objects[key])


def _native_references(thing: Any) -> int:
    extra = _reference_while_shared() if is_tensor(thing) else 0
    return extra if extra and thing._use_count() > 1 else 0


@cache
def _reference_while_shared() -> int:
    """Return how many references torch keeps to a tensor's Python object while C++ shares the tensor.

    Only newer versions keep one.
    """
    from concurrent.futures import ThreadPoolExecutor

    # In a thread of its own, out of reach of the user's modes, hooks and tracing.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_measure_reference).result()


def _measure_reference() -> int:
    import torch

    with torch.enable_grad():
        leaf = torch.ones(1, requires_grad=True)
        alone = sys.getrefcount(leaf)
        result = leaf * leaf
        if not any(is_tensor(other) for _, other in native_edges(result.grad_fn)):
            raise UnsupportedTorch("the saved tensors of autograd nodes")
        return sys.getrefcount(leaf) - alone


def check_support() -> None:
    if "torch" in sys.modules:
        _reference_while_shared()


def native_edges(thing: Any) -> list[tuple[str, Any]]:
    """Return the references that a tensor, graph node or scripted module has in C++, each with a label."""
    kind: Any = type(thing)
    if is_tensor(thing):
        return _edges_of_tensor(thing)
    if is_scripted(thing):
        return _state_of(thing)
    try:
        edges = [("next_functions", node) for node, _ in thing.next_functions if node is not None]
    except RuntimeError:  # the context of a custom function whose node is gone
        return []
    for name in _fields_of(kind):
        edges += [(name, thing.variable)] if name == "variable" else _saved(thing, name)
    return edges


def _state_of(module: Any) -> list[tuple[str, Any]]:
    """Return the attributes of a TorchScript module that can hold tensors, each with a label.

    TorchScript keeps them in C++. Submodules are left out, since they have their own wrappers.
    """
    declared = loaded("torch._C", "ConcreteModuleType").from_jit_type(module._type())
    with_tensors = (
        n for n, (kind, _) in declared.get_attributes().items() if "Tensor" in str(kind)
    )
    return [(f".{name}", module.getattr(name)) for name in with_tensors]


def _edges_of_tensor(tensor: Any) -> list[tuple[str, Any]]:
    try:
        node = tensor.grad_fn
    except RuntimeError:  # a view that was modified in a way that autograd forbids
        return []
    held = {"grad_fn": node, "_base": tensor._base}
    if node is None or tensor.retains_grad:
        held["grad"] = tensor.grad
    return [(label, other) for label, other in held.items() if other is not None]


@cache
def _fields_of(kind: type) -> list[str]:
    return [name for name in dir(kind) if name == "variable" or name.startswith("_raw_saved_")]


def _saved(node: Any, name: str) -> list[tuple[str, Any]]:
    label = name.removeprefix("_raw_saved_")
    try:
        raw = getattr(node, name)
        return [
            (f"{'packed' if saved.unpack_hook else 'saved'} {label}", data)
            for saved in (raw if isinstance(raw, tuple) else (raw,))
            if (data := saved.data) is not None
        ]
    except RuntimeError:  # freed by backward
        return []
    except AttributeError:  # older torch only shows a saved tensor by unpacking it
        return _unpacked(node, label)


def _unpacked(node: Any, label: str) -> list[tuple[str, Any]]:
    try:
        plain = getattr(node, "saved_tensors" if label == "tensors" else f"_saved_{label}")
    except RuntimeError:
        return []
    found = plain if isinstance(plain, tuple) else (plain,)
    return [(f"saved {label}", tensor) for tensor in found if tensor is not None]


def leaves_behind(outputs: Iterable[Any]) -> list[Any]:
    """Return the leaf tensors whose gradients a backward pass from these outputs would fill."""
    pending, seen = [output.grad_fn for output in outputs], set()
    for node in pending:
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return [node.variable for node in dict.fromkeys(pending) if hasattr(type(node), "variable")]


def users_frame() -> types.FrameType:
    """Return the innermost running frame that is neither the probe's nor torch's."""
    torch = getattr(sys.modules.get("torch"), "__file__", None) or __file__
    others = tuple(os.path.dirname(file) + os.sep for file in (__file__, torch))
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(others):
        frame = frame.f_back
    return frame


def _outside_the_probe(frame: types.FrameType | None) -> list[types.FrameType]:
    found = []
    while frame is not None:
        found += [] if frame.f_code.co_filename.startswith(PROBE) else [frame]
        frame = frame.f_back
    return found[::-1]


def running_frames(only_this_thread: bool = False) -> list[types.FrameType]:
    """Return the frames of every thread, outermost first, without the probe's own."""
    if only_this_thread:
        return _outside_the_probe(sys._getframe())
    return [frame for frames in frames_by_thread() for frame in frames]


def frames_by_thread() -> list[list[types.FrameType]]:
    tops = sys._current_frames()
    try:
        return [*map(_outside_the_probe, tops.values())]
    finally:
        tops.clear()  # or this frame would be in a cycle, and keep the user's frames
