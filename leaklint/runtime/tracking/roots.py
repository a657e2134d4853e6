"""Where a snapshot starts: the user's variables and classes, running frames, libraries' tables."""

from __future__ import annotations

import collections
import functools
import re
import sys
import threading
import types
from collections.abc import Container, Iterable, Iterator, Mapping
from inspect import CO_OPTIMIZED
from typing import Any, NamedTuple

from ..heap import PROBE, top_frames
from ..recording.chain import variables
from .ownership import Ownership, is_standard

CACHE: Any = type(functools.lru_cache(id))
_TABLES = (list, dict, set, collections.deque, collections.defaultdict, collections.OrderedDict)
#: These have thousands of tables, which are searched only for growth that nothing else explains.
_LARGE_PACKAGES = frozenset(
    """IPython _pytest google jax jedi keras matplotlib mpmath networkx numpy pandas parso
    pkg_resources prompt_toolkit pydantic scipy setuptools sklearn sympy tensorflow torch torchgen
    transformers triton""".split()
)
_KNOWN_HOLDERS = ("matplotlib._pylab_helpers", "torch.nn.modules.module", "weakref")
_DEEPEST = 3
_TRACERS = re.compile(rf"^{re.escape(PROBE)}|eval_frame\.py$|bdb\.py$|pydevd")


class Root(NamedTuple):
    label: str
    value: Any
    #: The namespace that has it, or the code whose variable it is, and its name there.
    owner: Any
    name: str


class UsersModules:
    def __init__(self, ownership: Ownership) -> None:
        self._ownership, self._count = ownership, 0
        self._files: dict[str, str | None] = {}

    def roots(self, hidden: Container[str]) -> list[Root]:
        """Their variables, and the attributes of their classes."""
        found: list[Root] = []
        for name in self._names():
            names = attributes(sys.modules.get(name))
            own = {k: v for k, v in names.copy().items() if name != "__main__" or k not in hidden}
            found += _named("" if name == "__main__" else f"{name}.", own, names)
            for kind in _classes_of(name, own):
                found += _named(f"{kind.__name__}.", dict(vars(kind)), kind)
        return found

    def files(self) -> list[str]:
        return [file for name in self._names() if (file := self._files[name])]

    def _names(self) -> list[str]:
        if self._count != len(sys.modules):  # there are thousands
            self._count = len(sys.modules)
            files = ((name, names.get("__file__")) for name, names in _namespaces())
            self._files = {
                name: file if isinstance(file, str) else None
                for name, file in files
                if (self._ownership.has(file) if isinstance(file, str) else name == "__main__")
            }
        return list(self._files)


def _namespaces() -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), types.ModuleType):
            # A lazy module would load itself if it were asked.
            yield name, types.ModuleType.__getattribute__(module, "__dict__")


def _named(prefix: str, names: Mapping[str, Any], owner: Any) -> Iterator[Root]:
    for name, value in names.items():
        is_method = type(value) in (types.FunctionType, CACHE) and isinstance(owner, type)
        if type(name) is str and (is_method or not name.startswith("__")):
            yield Root(prefix + name, value, owner, name)


def _classes_of(module: str, names: Mapping[str, Any]) -> list[type]:
    kinds = (value for value in names.values() if issubclass(type(value), type))
    return [kind for kind in kinds if type.__getattribute__(kind, "__module__") == module]


def running_frames() -> list[types.FrameType]:
    """Of every thread, outermost first."""
    found: list[types.FrameType] = []
    for thread, top in top_frames().items():
        stack, may_be_traced = [], False
        frame: types.FrameType | None = top
        while frame is not None:
            # Reading a frame that is in a call of its tracer would set its variables afterwards.
            stack += [] if may_be_traced else [frame]
            is_a_tracer = _TRACERS.search(frame.f_code.co_filename) is not None
            may_be_traced, frame = is_a_tracer and thread != threading.get_ident(), frame.f_back
        found += reversed(stack)
    return [frame for frame in found if not frame.f_code.co_filename.startswith(PROBE)]


def of_frame(frame: types.FrameType) -> list[Root]:
    code = frame.f_code
    named = variables(frame) if code.co_flags & CO_OPTIMIZED else {}
    return [Root(f"{name} in {code.co_name}()", v, code, name) for name, v in named.items()]


class LibraryTables:
    """The lists, dicts and caches that installed packages keep, by where they are, not by reference."""

    def __init__(self, ownership: Ownership) -> None:
        self._ownership, self._depth = ownership, 0
        self._indexed: set[str] = set()
        #: The label, the owner, and the path of names from that.
        self._places: list[tuple[str, Any, tuple[str, ...]]] = []
        self._lengths: list[int] = []
        self._rises: collections.Counter[int] = collections.Counter()

    def deepen(self) -> bool:
        """From now on, look in every package, and inside their objects. False if that is so already."""
        was_shallow, self._depth = not self._depth, _DEEPEST
        if was_shallow:
            self._indexed, self._places, self._lengths = set(), [], []
            self._rises.clear()
        return was_shallow

    def grown(self) -> list[Root]:
        """Those that have been found longer than before, and not just once, as at an import."""
        self._index()
        for position, (_, owner, path) in enumerate(self._places):
            if (now := length(_at(owner, path))) > self._lengths[position]:
                self._rises[position] += 1
            self._lengths[position] = now
        return self._roots(sorted(place for place, count in self._rises.items() if count > 1))

    def filled(self) -> list[Root]:
        self._index()
        return [root for root in self._roots(range(len(self._places))) if length(root.value)]

    def _roots(self, positions: Iterable[int]) -> list[Root]:
        places = (self._places[position] for position in positions)
        return [Root(label, _at(o, path), _at(o, path[:-1]), path[-1]) for label, o, path in places]

    def _index(self) -> None:
        if len(self._indexed) == len(sys.modules):
            return
        for name, names in _namespaces():
            if name not in self._indexed and self._is_searched(name, names.get("__file__")):
                own = names.copy()
                self._add(name, own, names, ())
                for kind in _classes_of(name, own):
                    self._add(kind.__name__, dict(vars(kind)), kind, ())
        self._indexed = set(sys.modules)

    def _is_searched(self, name: str, file: object) -> bool:
        if not isinstance(file, str) or self._ownership.has(file) or file.startswith(PROBE):
            return False
        is_large = name.partition(".")[0] in _LARGE_PACKAGES or is_standard(file)
        return not is_large or name in _KNOWN_HOLDERS or (bool(self._depth) and name != "sys")

    def _add(self, label: str, names: Mapping[str, Any], owner: Any, path: tuple[str, ...]) -> None:
        for name, value in names.items():
            if type(name) is not str or name.startswith("__"):
                continue
            if type(value) in _TABLES or type(value) is CACHE:
                self._places.append((f"{label}.{name}", owner, (*path, name)))
                self._lengths.append(length(value))
            elif len(path) + 1 < self._depth and not issubclass(type(value), _NOT_INSTANCES):
                self._add(f"{label}.{name}", attributes(value).copy(), owner, (*path, name))


_NOT_INSTANCES = (type, types.ModuleType, types.FunctionType, str, int)


def attributes(thing: Any) -> Any:
    """Not `vars`, which would run the object's own `__getattribute__`."""
    if issubclass(type(thing), type):
        return type.__getattribute__(thing, "__dict__")
    try:
        found = object.__getattribute__(thing, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return found if isinstance(found, dict) else {}


def member(owner: Any, name: Any) -> Any:
    if issubclass(type(owner), dict):
        return dict.get(owner, name)
    if type(owner) in (list, tuple):
        return owner[name] if name < len(owner) else None
    return attributes(owner).get(name)


def _at(owner: Any, path: tuple[str, ...]) -> Any:
    return functools.reduce(member, path, owner)


def length(table: Any) -> int:
    """Of a container or a cache, without running any code of its class. 0 for all else."""
    if type(table) is CACHE:
        return int(table.cache_info().currsize)
    for base in (list, dict, set, collections.deque, tuple):
        if issubclass(type(table), base):
            return int(base.__len__(table))
    return 0
