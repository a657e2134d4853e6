"""What an expression may be. A value is a tuple of the possibilities, called atoms.

Atoms are never changed. They are not frozen, because that makes them much slower to build.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from leaklint.facts.nodes import Call, Class, Function, Node

_MAX_ATOMS = 16


class Graph(IntEnum):
    """What a tensor has to do with autograd, from least to most."""

    FREE = 0
    UNKNOWN = 1
    #: It requires grad, as a parameter does: what is computed from it has a graph.
    LEAF = 2
    ATTACHED = 3


@dataclass(unsafe_hash=True, slots=True)
class Unknown:
    #: Whatever it is, it has no graph.
    free: bool = False


@dataclass(unsafe_hash=True, slots=True)
class Plain:
    """A number, a string, None, a NumPy array or the like. `...` stands for any value."""

    value: object = ...


@dataclass(unsafe_hash=True, slots=True)
class Tensor:
    graph: Graph
    #: Where it got its graph, or was made.
    origin: Node | None = field(default=None, compare=False)


@dataclass(unsafe_hash=True, slots=True)
class Foreign:
    """A module, class or function whose source is not read, by its dotted name."""

    name: str


@dataclass(unsafe_hash=True, slots=True)
class ForeignObject:
    """What calling a `Foreign` gave."""

    name: str
    site: Node


@dataclass(unsafe_hash=True, slots=True)
class Package:
    """An imported module: its file, or the folder of a namespace package."""

    path: Path


@dataclass(unsafe_hash=True, slots=True)
class ClassObject:
    definition: Class


@dataclass(unsafe_hash=True, slots=True)
class Instance:
    definition: Class
    #: The call that built it, and the frame of that call. Unknown for `self`.
    site: Call | None = None
    frame: Frame | None = None


@dataclass(unsafe_hash=True, slots=True)
class Super:
    after: Class
    receiver: Instance | ClassObject


@dataclass(unsafe_hash=True, slots=True)
class Callee:
    """A function whose source is known, perhaps bound to an instance or a class."""

    function: Function
    receiver: Instance | ClassObject | None = None
    closure: Frame | None = None


@dataclass(slots=True)
class Container:
    kind: str
    site: Node
    #: Tells apart containers of one site: its frame, say.
    context: object
    #: Gives the element under a key or index, or any element for `...`. Lazy, as most are not read.
    read: Callable[[object], Value] = field(compare=False)
    _hash: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        self._hash = hash((self.site, self.context))

    def __hash__(self) -> int:
        return self._hash


class Frame:
    """One call of a function, which gives its parameters their values.

    Equal frames are one object: they nest, and are a part of nearly every question's key.
    """

    __slots__ = ("__weakref__", "call", "callee", "caller", "depth")
    callee: Callee
    call: Call | None
    caller: Frame | None
    depth: int

    def __new__(cls, callee: Callee, call: Call | None, caller: Frame | None) -> Frame:
        frame = _frames.get((callee, call, caller))
        if frame is None:
            frame = _frames[callee, call, caller] = super().__new__(cls)
            frame.callee, frame.call, frame.caller = callee, call, caller
            frame.depth = 1 + (caller.depth if caller else 0)
        return frame


_frames: WeakValueDictionary[tuple[Callee, Call | None, Frame | None], Frame] = (
    WeakValueDictionary()
)

Atom = (
    Unknown
    | Plain
    | Tensor
    | Foreign
    | ForeignObject
    | Package
    | ClassObject
    | Instance
    | Super
    | Callee
    | Container
)
Value = tuple[Atom, ...]
A = TypeVar("A", bound=Atom)

NOTHING: Value = ()
UNKNOWN: Value = (Unknown(),)
PLAIN: Value = (Plain(),)


def join(values: Iterable[Value]) -> Value:
    listed: list[Atom] = []
    for value in values:
        listed += value
    if len(listed) < 2:  # as most are, and hashing atoms is slow
        return tuple(listed)
    atoms = tuple(dict.fromkeys(listed))
    if len(atoms) > _MAX_ATOMS:
        atoms = tuple(dict.fromkeys(Plain() if isinstance(a, Plain) else a for a in atoms))
    if len(atoms) <= _MAX_ATOMS:
        return atoms
    # What may have a graph is kept, however late it comes.
    ranked = sorted(atoms, key=lambda a: (not isinstance(a, Tensor), not isinstance(a, Container)))
    return (*ranked[: _MAX_ATOMS - 1], Unknown())


def atoms(value: Value, kind: type[A]) -> list[A]:
    return [atom for atom in value if isinstance(atom, kind)]


def has_any(value: Iterable[Atom], *kinds: type[Atom]) -> bool:
    return not set(map(type, value)).isdisjoint(kinds)


def known_constant(value: Value) -> object:
    """The one constant that a value is, or `...`."""
    return value[0].value if len(value) == 1 and isinstance(value[0], Plain) else ...
