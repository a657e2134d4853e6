"""Which assignments reach a read, within one scope."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass

from leaklint.analysis.session import query
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Block,
    Clause,
    Function,
    Handler,
    If,
    Jump,
    Loop,
    Name,
    Node,
    Scope,
    Try,
    With,
)
from leaklint.facts.syntax import always_leaves, same_expression


@dataclass(frozen=True)
class Reach:
    #: Targets, parameters, imports and definitions. A `del` counts as one.
    bindings: tuple[Node, ...]
    #: Whether some path from the start of the scope passes none of them.
    from_entry: bool


@query(unknown=())
def definitions(name: Name) -> tuple[Node, ...]:
    """The bindings whose value this name may have."""
    owner = name.module.owners[name]
    if isinstance(owner, Clause):
        return tuple(n for n in owner.target.find(Name) if n.name == name.name)
    bindings = owner.bindings.get(name.name, [])
    if len(bindings) <= 1:
        return tuple(bindings)
    reach = _reach(name, [b for b in bindings if b.scope is name.scope])
    if name.scope is owner:
        return (*reach.bindings, *(b for b in bindings if b.scope is not owner))
    return tuple(bindings) if reach.from_entry else reach.bindings


@query(unknown=Reach((), True))
def attribute_definitions(attribute: Attribute) -> Reach:
    """The same for `a.b`, as far as its own scope writes it."""
    return _reach(attribute, _writes(attribute))


def _writes(attribute: Attribute) -> list[Node]:
    return [
        other
        for other in attribute.module.attributes[attribute.name]
        if other.written and other.scope is attribute.scope and same_expression(other, attribute)
    ]


def variable_reads(binding: Node) -> list[Name]:
    """Every read of the variable that this node binds or reads."""
    owner, name = binding.module.owners.get(binding), getattr(binding, "name", "")
    if isinstance(owner, Clause):
        assert owner.parent is not None
        named = (n for n in owner.parent.find(Name) if n.name == name and not n.written)
        return [n for n in named if n.module.owners[n] is owner]
    return owner.reads.get(name, []) if owner else []


def uses(binding: Node) -> list[Name]:
    """The reads that may see the value given by this binding."""
    return [read for read in variable_reads(binding) if binding in definitions(read)]


def _reach(read: Node, bindings: list[Node]) -> Reach:
    search = _Search(bindings)
    inner = read
    for outer in read.ancestors():
        if search.step_out(inner, outer):
            return Reach(tuple(search.found), False)
        if outer is read.scope:
            break
        inner = outer
    return Reach(tuple(search.found), True)


class _Search:
    """Walks backwards from a read. Each method tells whether every path has met a binding."""

    def __init__(self, bindings: list[Node]) -> None:
        self._bindings = bindings
        self._ids = [binding.id for binding in bindings]
        self.found: dict[Node, None] = {}

    def step_out(self, inner: Node, outer: Node) -> bool:
        if isinstance(outer, Block):
            return self._through(outer, before=inner.id)
        if isinstance(outer, Loop):
            if inner is outer.body and self._take(outer.target):
                return True
            if inner is not outer.source or outer.target is None:
                self._earlier_turn(outer)
            return False
        if isinstance(outer, Try):
            if inner is outer.orelse:
                return self._through(outer.body)
            self._take_range(outer.id, outer.id if inner is outer.body else inner.id - 1)
            return False
        if isinstance(outer, If):
            return inner is not outer.test and self._take(outer.test)
        if isinstance(outer, Function) and inner is not outer.body:
            return False
        # What comes earlier in the same statement: a `with` target, a parameter, a `:=`.
        return not isinstance(outer, Assign) and self._take_range(outer.id + 1, inner.id - 1)

    def _earlier_turn(self, loop: Loop) -> None:
        self._through(loop.body)
        if self._within(loop.body.id, loop.body.end):
            for jump in loop.body.find(Jump):
                if jump.kind == "continue":
                    self._before_jump(jump, loop)

    def _before_jump(self, jump: Node, loop: Loop) -> None:
        inner = jump
        for outer in jump.ancestors():
            if outer is loop or (isinstance(outer, Block) and self._through(outer, inner.id)):
                return
            inner = outer

    def _through(self, block: Block | None, before: int | None = None) -> bool:
        if block is None:
            return False
        if before is None and always_leaves(block):
            return True
        last = block.end if before is None else before - 1
        while (index := bisect_left(self._ids, last + 1) - 1) >= 0 and self._ids[index] > block.id:
            statement = self._bindings[index]
            while statement.parent is not block:
                assert statement.parent is not None
                statement = statement.parent
            if self._after(statement):
                return True
            last = statement.id - 1
        return False

    def _after(self, statement: Node) -> bool:
        match statement:
            case If():
                branches = [self._through(statement.body), self._through(statement.orelse)]
                return all(branches) or self._take(statement.test)
            case With() | Handler():
                return self._through(statement.body) or self._take(statement.target)
            case Try():
                if self._through(statement.final):
                    return True
                handled = [self._after(handler) for handler in statement.handlers]
                return (self._through(statement.orelse) or self._through(statement.body)) and all(
                    handled
                )
            case Loop():
                self._through(statement.orelse)
                if not self._through(statement.body):
                    self._take(statement.target)
                for jump in statement.body.find(Jump):
                    if jump.kind in ("break", "continue"):
                        self._before_jump(jump, statement)
                return False
            case Scope():
                return self._take_range(statement.id, statement.id)
        return self._take(statement)

    def _take(self, node: Node | None) -> bool:
        return node is not None and self._take_range(node.id, node.end)

    def _take_range(self, first: int, last: int) -> bool:
        taken = self._within(first, last)
        self.found.update(dict.fromkeys(taken))
        return bool(taken)

    def _within(self, first: int, last: int) -> list[Node]:
        return self._bindings[bisect_left(self._ids, first) : bisect_left(self._ids, last + 1)]
