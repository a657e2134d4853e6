"""The lowered tree: what the analyses need of a module, and nothing of libcst.

`CHILDREN` lists a node's child fields in the order in which Python evaluates them. `link` numbers
the nodes in that order, so comparing two ids tells which runs first.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from leaklint.source.notebook import Notebook

N = TypeVar("N", bound="Node")
ContainerKind = Literal["list", "set", "dict", "tuple", "generator"]
_ID = attrgetter("id")
_FEW_NODES = 16


@dataclass(eq=False, slots=True, repr=False)
class Node:
    CHILDREN: ClassVar[tuple[str, ...]] = ()
    id: int = field(init=False)
    #: The id of its last descendant.
    end: int = field(init=False)
    parent: Node | None = field(init=False)
    #: The scope whose code evaluates it. A module is its own.
    scope: Scope = field(init=False)
    module: Module = field(init=False)

    def children(self) -> list[Node]:
        found: list[Node] = []
        for name in self.CHILDREN:
            child = getattr(self, name)
            if type(child) is list:
                found += child
            elif child is not None:
                found.append(child)
        return found

    def ancestors(self) -> Iterator[Node]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def contains(self, other: Node) -> bool:
        return self.id <= other.id <= self.end and self.module is other.module

    def find(self, kind: type[N]) -> list[N]:
        """Itself and its descendants of this kind, in order."""
        module, first, last = self.module, self.id, self.end
        if last - first < _FEW_NODES or kind in _ABSTRACT:
            return [n for n in module.nodes[first : last + 1] if isinstance(n, kind)]
        found = module.by_kind.get(kind, [])
        if self is module or not found:
            return found[:]
        return found[bisect_left(found, first, key=_ID) : bisect_right(found, last, key=_ID)]

    @property
    def statement(self) -> Node:
        node = self
        while node.parent is not None and not isinstance(node.parent, Block):
            node = node.parent
        return node


@dataclass(eq=False, slots=True, repr=False)
class Block(Node):
    CHILDREN = ("statements",)
    statements: list[Node]


# Expressions


@dataclass(eq=False, slots=True, repr=False)
class Name(Node):
    name: str
    #: Assigned or deleted here, rather than read.
    written: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Attribute(Node):
    CHILDREN = ("value",)
    value: Node
    name: str
    written: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Subscript(Node):
    CHILDREN = ("value", "index")
    value: Node
    index: Node
    written: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Slice(Node):
    CHILDREN = ("lower", "upper", "step")
    lower: Node | None
    upper: Node | None
    step: Node | None


@dataclass(eq=False, slots=True, repr=False)
class Constant(Node):
    value: object


@dataclass(eq=False, slots=True, repr=False)
class Text(Node):
    """A formatted string, with the expressions in it."""

    CHILDREN = ("parts",)
    parts: list[Node]
    #: The text before the first of them.
    prefix: str = ""


@dataclass(eq=False, slots=True, repr=False)
class Starred(Node):
    CHILDREN = ("value",)
    value: Node
    double: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Call(Node):
    CHILDREN = ("func", "arguments")
    func: Node
    arguments: list[Node]
    #: The keyword of each argument; None for a positional or starred one.
    keywords: list[str | None]
    #: The last part of the callee, as written: `append` in `a.b.append(x)`.
    name: str = field(init=False)
    #: The `a.b` of that.
    receiver: Node | None = field(init=False)

    @property
    def positional(self) -> list[Node]:
        return [
            value
            for value, keyword in zip(self.arguments, self.keywords, strict=True)
            if keyword is None and not (isinstance(value, Starred) and value.double)
        ]

    def argument(self, position: int | None, keyword: str | None = None) -> Node | None:
        if keyword is not None and keyword in self.keywords:
            return self.arguments[self.keywords.index(keyword)]
        if position is None:
            return None
        for value, named in zip(self.arguments, self.keywords, strict=True):
            if isinstance(value, Starred):
                if not value.double:
                    return None
            elif named is None:
                if not position:
                    return value
                position -= 1
        return None


@dataclass(eq=False, slots=True, repr=False)
class Operation(Node):
    """Arithmetic, a comparison or `not`. A chained comparison has its first operator."""

    CHILDREN = ("operands",)
    operator: str
    operands: list[Node]


@dataclass(eq=False, slots=True, repr=False)
class Choice(Node):
    """An expression whose value is one of two others: `a if test else b`, `a or b`, `a and b`."""

    CHILDREN = ("test", "options")
    operator: Literal["if", "or", "and"]
    test: Node | None
    options: list[Node]


@dataclass(eq=False, slots=True, repr=False)
class Display(Node):
    """A list, set, tuple or dict written out. A dict's items are `Pair` or `Starred`."""

    CHILDREN = ("items",)
    kind: ContainerKind
    items: list[Node]


@dataclass(eq=False, slots=True, repr=False)
class Pair(Node):
    CHILDREN = ("key", "value")
    key: Node
    value: Node


@dataclass(eq=False, slots=True, repr=False)
class Clause(Node):
    """One `for` of a comprehension."""

    CHILDREN = ("iterable", "target", "conditions")
    iterable: Node
    target: Node
    conditions: list[Node]


@dataclass(eq=False, slots=True, repr=False)
class Comprehension(Node):
    CHILDREN = ("clauses", "element")
    kind: ContainerKind
    clauses: list[Clause]
    element: Node


@dataclass(eq=False, slots=True, repr=False)
class Yield(Node):
    CHILDREN = ("value",)
    value: Node | None
    delegates: bool


@dataclass(eq=False, slots=True, repr=False)
class Opaque(Node):
    """Syntax that no analysis interprets. The names in it still count as read."""

    CHILDREN = ("parts",)
    parts: list[Node]


# Statements. An expression that stands directly in a block is a statement too.


@dataclass(eq=False, slots=True, repr=False)
class Assign(Node):
    """`=`, with or without an annotation, and `:=`."""

    CHILDREN = ("value", "annotation", "targets")
    targets: list[Node]
    value: Node | None
    annotation: Node | None = None


@dataclass(eq=False, slots=True, repr=False)
class Update(Node):
    """An augmented assignment. Its target is both read and written."""

    CHILDREN = ("value", "target")
    target: Node
    operator: str
    value: Node


@dataclass(eq=False, slots=True, repr=False)
class Delete(Node):
    CHILDREN = ("target",)
    target: Node


@dataclass(eq=False, slots=True, repr=False)
class Jump(Node):
    CHILDREN = ("value",)
    kind: Literal["return", "raise", "break", "continue"]
    value: Node | None = None


@dataclass(eq=False, slots=True, repr=False)
class Import(Node):
    """One name bound by an import. `level` counts the leading dots."""

    name: str
    source: str
    member: str | None = None
    level: int = 0


@dataclass(eq=False, slots=True, repr=False)
class Declaration(Node):
    kind: Literal["global", "nonlocal"]
    names: list[str]


@dataclass(eq=False, slots=True, repr=False)
class If(Node):
    """`if`; also each `case` of a `match`, as a chain."""

    CHILDREN = ("test", "body", "orelse")
    test: Node
    body: Block
    orelse: Block | None


@dataclass(eq=False, slots=True, repr=False)
class Loop(Node):
    """`for target in source`, or `while source` when there is no target."""

    CHILDREN = ("source", "target", "body", "orelse")
    source: Node
    target: Node | None
    body: Block
    orelse: Block | None


@dataclass(eq=False, slots=True, repr=False)
class With(Node):
    """One context manager; `with a, b:` is lowered to two nested ones.

    A notebook's cell is one too, whose context is the cell's mark.
    """

    CHILDREN = ("context", "target", "body")
    context: Node
    target: Node | None
    body: Block


@dataclass(eq=False, slots=True, repr=False)
class Handler(Node):
    CHILDREN = ("caught", "target", "body")
    caught: Node | None
    target: Node | None
    body: Block


@dataclass(eq=False, slots=True, repr=False)
class Try(Node):
    CHILDREN = ("body", "handlers", "orelse", "final")
    body: Block
    handlers: list[Handler]
    orelse: Block | None
    final: Block | None


# Scopes


@dataclass(eq=False, slots=True, repr=False)
class Scope(Node):
    name: str
    body: Block
    #: The nodes that bind each of its variables, from inner scopes too, in order.
    bindings: dict[str, list[Node]] = field(init=False, default_factory=dict)
    #: The names that read each of its variables, from inner scopes too.
    reads: dict[str, list[Name]] = field(init=False, default_factory=dict)
    declared: dict[str, str] = field(init=False, default_factory=dict)


@dataclass(eq=False, slots=True, repr=False)
class Parameter(Node):
    CHILDREN = ("annotation", "default")
    name: str
    kind: Literal["positional", "keyword", "*", "**"]
    annotation: Node | None
    default: Node | None


@dataclass(eq=False, slots=True, repr=False)
class Function(Scope):
    """A `def`, or a lambda, whose body is one `return`."""

    CHILDREN = ("decorators", "returns", "parameters", "body")
    decorators: list[Node]
    parameters: list[Parameter]
    returns: Node | None = None
    is_async: bool = False

    @property
    def is_lambda(self) -> bool:
        return self.name == "<lambda>"

    @property
    def owner(self) -> Class | None:
        """The class of which it is a method."""
        return self.scope if isinstance(self.scope, Class) else None

    @property
    def qualified_name(self) -> str:
        return f"{self.owner.name}.{self.name}" if self.owner else self.name


@dataclass(eq=False, slots=True, repr=False)
class Class(Scope):
    CHILDREN = ("decorators", "bases", "options", "body")
    decorators: list[Node]
    bases: list[Node]
    options: list[Node]


@dataclass(eq=False, slots=True, repr=False)
class Module(Scope):
    CHILDREN = ("body",)
    path: Path
    text: str
    notebook: Notebook | None = None
    #: Every node, at the index of its id.
    nodes: list[Node] = field(init=False, default_factory=list)
    by_kind: dict[type, list[Any]] = field(init=False, default_factory=dict)
    #: Every attribute read or written, by its name.
    attributes: dict[str, list[Attribute]] = field(init=False, default_factory=dict)
    #: Every call, by `Call.name`.
    calls: dict[str, list[Call]] = field(init=False, default_factory=dict)
    #: Every name, with the scope (or comprehension clause) whose variable it is.
    owners: dict[Node, Scope | Clause] = field(init=False, default_factory=dict)
    #: What analyses have worked out from it alone: a table for each question.
    derived: dict[object, Any] = field(init=False, default_factory=lambda: defaultdict(dict))

    _lines: list[str] = field(init=False, default_factory=list)

    @property
    def lines(self) -> list[str]:
        if not self._lines:
            self._lines = self.text.split("\n")
        return self._lines

    def calls_named(self, *names: str) -> list[Call]:
        found = [call for name in names for call in self.calls.get(name, ())]
        return sorted(found, key=lambda call: call.id)


Target = Name | Attribute | Subscript
_ABSTRACT = (Node, Scope)
