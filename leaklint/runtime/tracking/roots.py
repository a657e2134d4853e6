"""Finds the roots of a snapshot: the user's variables and classes, running frames, libraries' tables."""

from __future__ import annotations

import collections
import functools
import gc
import sys
import types
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from inspect import CO_GENERATOR
from typing import Any, NamedTuple

from ..chain import attributes, variables
from ..heap import CACHE, PROBE, length
from ..ownership import Ownership, is_standard

_TABLES = (list, dict, set, collections.deque, collections.defaultdict, collections.OrderedDict)
#: These have thousands of tables, which are searched only for growth that nothing else explains.
_LARGE_PACKAGES = frozenset(
    """IPython _pytest google jax jedi keras matplotlib mpmath networkx numpy pandas parso
    pkg_resources prompt_toolkit pydantic scipy setuptools sklearn sympy tensorflow torch torchgen
    transformers triton""".split()
)
_KNOWN_HOLDERS = ("matplotlib._pylab_helpers", "torch.nn.modules.module", "weakref")
_NOT_INSTANCES = (type, types.ModuleType, types.FunctionType, str, int)
_DEEPEST, _SMALL_TABLE = 3, 16

#: Where a library's table is: the name of a module, and then those of attributes.
Place = Sequence[str]


class Root(NamedTuple):
    label: str
    value: Any
    #: The namespace or class that has it, or the code whose variable it is, and its name there.
    owner: Any
    name: str
    #: Whether it is a library's, which is walked only once it has been seen to grow.
    is_a_table: bool = False


def users_modules(ownership: Ownership, names: Iterable[str] = ()) -> dict[str, dict[str, Any]]:
    """Return the namespaces of the user's modules by name, looking among `names` or else among all.

    The modules inside a library's package are left untouched, since a copy pays for each page.
    """
    found: dict[int, tuple[str, dict[str, Any]]] = {}
    libraries = set()
    for name in sorted(names or sys.modules, key=lambda name: ("." in name, name != "__main__")):
        module = None if name.partition(".")[0] in libraries else sys.modules.get(name)
        if issubclass(type(module), types.ModuleType):
            file = (namespace := attributes(module)).get("__file__")
            if ownership.has(file) if type(file) is str else name == "__main__":
                found.setdefault(id(module), (name, namespace))  # it may have further names
            elif file and not ownership.has_installed_code:
                libraries.add(name)
    return dict(found.values())


def of_modules(modules: Mapping[str, dict[str, Any]], hidden: Container[str] = ()) -> list[Root]:
    """Return a root for each variable of these modules, and for each attribute of their classes."""
    found: list[Root] = []
    for name, names in modules.items():
        own = {k: v for k, v in names.copy().items() if name != "__main__" or k not in hidden}
        found += _named("" if name == "__main__" else f"{name}.", own, names)
        # In a spawned worker, the main module calls itself `__mp_main__`.
        for kind in _classes_of(names.get("__name__", name), own):
            found += _named(f"{kind.__name__}.", attributes(kind), kind)
    return found


def of_frame(frame: types.FrameType) -> list[Root]:
    code = frame.f_code
    return [Root(f"{n} in {code.co_name}()", v, code, n) for n, v in variables(frame).items()]


def paused_frames(modules: Iterable[dict[str, Any]], seen: Container[int]) -> list[types.FrameType]:
    """Return the frames of these modules' paused generators, other than those whose ids are `seen`.

    One that a loop reads from is held by the interpreter alone. The search writes to no page.
    """
    functions = (f for f in gc.get_referrers(*modules) if type(f) is types.FunctionType)
    codes = [f.__code__ for f in functions if f.__code__.co_flags & CO_GENERATOR]
    users = gc.get_referrers(*codes) if codes else ()
    found = (g for g in users if type(g) is types.GeneratorType)
    return [g.gi_frame for g in found if id(g) not in seen and g.gi_frame and not g.gi_running]


def _namespaces() -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), types.ModuleType):
            yield name, attributes(module)


def _named(prefix: str, names: Mapping[str, Any], owner: Any) -> Iterator[Root]:
    for name, member in names.items():
        value = _unwrapped(member)
        is_method = type(value) in (types.FunctionType, CACHE) and isinstance(owner, type)
        is_a_class = issubclass(type(value), type)
        if type(name) is str and not is_a_class and (is_method or not name.startswith("__")):
            yield Root(prefix + name, value, owner, name)


def _classes_of(module: str, names: Mapping[str, Any]) -> list[type]:
    kinds = (value for value in names.values() if issubclass(type(value), type))
    return [kind for kind in kinds if attributes(kind).get("__module__") == module]


def library_tables(ownership: Ownership, is_deep: bool = False) -> Iterator[tuple[Place, Any]]:
    """Yield the lists, dicts and caches that installed packages keep, each with its place.

    A deep search also looks in the large packages, and inside the objects of all.
    """
    for name, names in _namespaces():
        file = names.get("__file__")
        if type(file) is not str or ownership.has(file) or file.startswith(PROBE):
            continue
        is_large = name.partition(".")[0] in _LARGE_PACKAGES or is_standard(file)
        if is_deep or not is_large or name in _KNOWN_HOLDERS:
            own = names.copy()
            yield from _tables_in(own, (name,), _DEEPEST if is_deep else 1)
            classes = {id(kind) for kind in _classes_of(name, own)}
            for key in (key for key, value in own.items() if id(value) in classes):
                yield from _tables_in(attributes(own[key]), (name, key), 1 + is_deep)


def filled_tables(ownership: Ownership) -> list[Root]:
    return [at(place) for place, table in library_tables(ownership) if length(table)]


def _tables_in(names: Mapping[str, Any], place: Place, depth: int) -> Iterator[tuple[Place, Any]]:
    for name, value in list(names.items()):
        value = _unwrapped(value)
        if type(name) is not str or (name.startswith("__") and type(value) is not CACHE):
            continue
        if type(value) in _TABLES or type(value) is CACHE or (depth > 1 and _kept_by(value)):
            if value is not sys.modules:
                yield (*place, name), value
        elif depth > 1 and not issubclass(type(value), _NOT_INSTANCES):
            yield from _tables_in(attributes(value), (*place, name), depth - 1)


def entries_within(table: Any) -> int:
    """Return the length of a table and of those in it, or of the tables that a function keeps."""
    is_small = type(table) in _TABLES and length(table) <= _SMALL_TABLE
    inner = gc.get_referents(table) if is_small else _kept_by(table)
    return length(table) + sum(map(length, inner))


def _kept_by(function: Any) -> list[Any]:
    """Return the tables and caches that a function captures or has as defaults, as a memoizing one does."""
    if type(function) is not types.FunctionType:
        return []
    kept = (*gc.get_referents(*function.__closure__ or ()), *(function.__defaults__ or ()))
    return [thing for thing in kept if type(thing) in (*_TABLES, CACHE)]


def at(place: Place) -> Root:
    module, *outer, name = place
    owner = functools.reduce(_member, outer, sys.modules.get(module))
    is_of_a_class = len(outer) == 1 and issubclass(type(owner), type)
    return Root(".".join(place[is_of_a_class:]), _member(owner, name), owner, name, True)


def _member(owner: Any, name: str) -> Any:
    return _unwrapped(attributes(owner).get(name))


def _unwrapped(member: Any) -> Any:
    """Return the function behind a descriptor, which may well be a cache."""
    if type(member) in (staticmethod, classmethod):
        return member.__func__
    return member.fget if type(member) is property else member


def of_threads() -> list[Root]:
    """Return the table of the running threads, which holds each of them and all that it has."""
    return [at(("threading", "_active"))] if "threading" in sys.modules else []
