"""Which assignments reach a read, within one scope."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass

from leaklint.analysis.core.queries import once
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


@once
def definitions(name: Name) -> tuple[Node, ...]:
    """The bindings whose value this name may have."""
    owner = name.module.owners[name]
    if isinstance(owner, Clause):
        return tuple(n for n in owner.target.find(Name) if n.name == name.name)
    bindings = owner.bindings.get(name.name, [])
    if len(bindings) <= 1:
        return tuple(bindings)
    own, others = _split(owner, name.name, name.scope)
    reach = _reach(name, own)
    if name.scope is owner:
        return (*reach.bindings, *others)
    return tuple(bindings) if reach.from_entry else reach.bindings


@once
def _split(owner: Scope, name: str, scope: Scope) -> tuple[list[Node], list[Node]]:
    """A variable's bindings in one scope, and those in any other."""
    bindings = owner.bindings[name]
    return [b for b in bindings if b.scope is scope], [b for b in bindings if b.scope is not scope]


@once
def attribute_definitions(attribute: Attribute) -> Reach:
    """The same for `a.b`, as far as its own scope writes it."""
    return _reach(attribute, _writes(attribute))


def _writes(attribute: Attribute) -> list[Node]:
    named = _written_attributes(attribute.scope).get(attribute.name, ())
    return [other for other in named if same_expression(other, attribute)]


@once
def _written_attributes(scope: Scope) -> dict[str, list[Attribute]]:
    found: dict[str, list[Attribute]] = {}
    for attribute in scope.find(Attribute):
        if attribute.written and attribute.scope is scope:
            found.setdefault(attribute.name, []).append(attribute)
    return found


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
    reads = variable_reads(binding)
    return _uses_by_binding(reads[0]).get(binding, []) if reads else []


@once
def _uses_by_binding(first_read: Name) -> dict[Node, list[Name]]:
    found: dict[Node, list[Name]] = {}
    for read in variable_reads(first_read):
        for binding in definitions(read):
            found.setdefault(binding, []).append(read)
    return found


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
        while (index := self._index(last + 1) - 1) >= 0 and self._bindings[index].id > block.id:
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
        return self._bindings[self._index(first) : self._index(last + 1)]

    def _index(self, position: int) -> int:
        return bisect_left(self._bindings, position, key=lambda binding: binding.id)
