"""Numbers a lowered tree, links it upwards, and fills in its scopes and indexes.

This runs for every node of every file, so the commonest kinds are spelled out for speed.
"""

from __future__ import annotations

from collections import defaultdict
from sys import intern
from typing import Any

from leaklint.facts.nodes import (
    Attribute,
    Block,
    Call,
    Class,
    Clause,
    Comprehension,
    Constant,
    Declaration,
    Function,
    Import,
    Module,
    Name,
    Node,
    Parameter,
    Scope,
    Update,
)

_Variables = dict[str, Clause]
#: Modules share these objects, which would otherwise be a tenth of their memory.
_SHARED_IDS = 30_000
_IDS = tuple(range(_SHARED_IDS))


def link(module: Module) -> int:
    """Returns the depth of the tree."""
    linker = _Linker(module)
    linker.visit(module, None, module, {}, 0)
    module.by_kind = dict(linker.by_kind)
    for attribute in module.find(Attribute):
        attribute.name = intern(attribute.name)
        module.attributes.setdefault(attribute.name, []).append(attribute)
    for call in module.find(Call):
        func = call.func
        call.name = intern(func.name) if isinstance(func, (Name, Attribute)) else ""
        call.receiver = func.value if isinstance(func, Attribute) else None
        module.calls.setdefault(call.name, []).append(call)
    for declaration in module.find(Declaration):
        declaration.scope.declared.update(dict.fromkeys(declaration.names, declaration.kind))
    _bind(module, linker.named, linker.clauses)
    return linker.depth


def unlink(module: Module) -> None:
    """Cut its cycles, so that it goes without the collector having to read every tree."""
    for node in module.nodes:
        del node.parent, node.scope, node.module
    for kind in (Function, Class, Module):
        for scope in module.by_kind.get(kind, ()):
            del scope.bindings, scope.reads
    del module.nodes, module.by_kind, module.owners, module.derived


class _Linker:
    def __init__(self, module: Module) -> None:
        self.module, self.nodes, self.depth = module, module.nodes, 0
        self.by_kind: defaultdict[type, list[Any]] = defaultdict(list)
        self.named: list[Any] = []
        #: The names that are variables of a comprehension.
        self.clauses: dict[Node, Clause] = {}

    def visit(
        self, node: Any, parent: Node | None, scope: Scope, looped: _Variables, depth: int
    ) -> None:
        kind, nodes = type(node), self.nodes
        number = len(nodes)
        node.id = node.end = _IDS[number] if number < _SHARED_IDS else number
        node.parent, node.scope, node.module = parent, scope, self.module
        nodes.append(node)
        self.by_kind[kind].append(node)
        if kind is Name or kind is Constant:
            if kind is Name:
                self.named.append(node)
                if looped and node.name in looped:
                    self.clauses[node] = looped[node.name]
            if depth > self.depth:
                self.depth = depth
            return
        depth += 1
        if kind is Attribute:
            self.visit(node.value, node, scope, looped, depth)
        elif kind is Call:
            self.visit(node.func, node, scope, looped, depth)
            for child in node.arguments:
                self.visit(child, node, scope, looped, depth)
        elif kind is Block:
            for child in node.statements:
                self.visit(child, node, scope, looped, depth)
        elif kind is Function or kind is Class or kind is Module:
            self._scope(node, scope, looped, depth)
        elif kind is Comprehension:
            self._comprehension(node, scope, looped, depth)
        else:
            if kind is Import or kind is Parameter:
                self.named.append(node)
                # A default is evaluated where the function is defined, not inside it.
                scope = scope.scope
            for field in kind.CHILDREN:
                held = getattr(node, field)
                if type(held) is list:
                    for child in held:
                        self.visit(child, node, scope, looped, depth)
                elif held is not None:
                    self.visit(held, node, scope, looped, depth)
        node.end = nodes[-1].id

    def _scope(self, node: Scope, outer: Scope, looped: _Variables, depth: int) -> None:
        inner = looped
        if isinstance(node, Function) and looped:
            own = {parameter.name for parameter in node.parameters}
            inner = {name: clause for name, clause in looped.items() if name not in own}
        if isinstance(node, Class) or (isinstance(node, Function) and not node.is_lambda):
            self.named.append(node)
        for child in node.children():
            is_inside = child is node.body or isinstance(child, Parameter)
            variables = inner if child is node.body else looped
            self.visit(child, node, node if is_inside else outer, variables, depth)

    def _comprehension(
        self, node: Comprehension, scope: Scope, looped: _Variables, depth: int
    ) -> None:
        for clause in node.clauses:
            clause.id, clause.parent, clause.scope = len(self.nodes), node, scope
            clause.module = self.module
            self.nodes.append(clause)
            self.by_kind[Clause].append(clause)
            self.visit(clause.iterable, clause, scope, looped, depth)
            looped = looped | dict.fromkeys(_names_in(clause.target), clause)
            for child in (clause.target, *clause.conditions):
                self.visit(child, clause, scope, looped, depth)
            clause.end = len(self.nodes) - 1
        self.visit(node.element, node, scope, looped, depth)


def _bind(module: Module, named: list[Any], clauses: dict[Node, Clause]) -> None:
    owners = module.owners
    owners.update(clauses)
    named = [node for node in named if node not in clauses] if clauses else named
    for node in named:
        node.name = name = intern(node.name)
        if (type(node) is not Name or node.written) and name not in node.scope.declared:
            node.scope.bindings.setdefault(name, [])
    for node in named:
        name, owner = node.name, node.scope
        if name not in owner.bindings or owner.declared:
            owner = _owner(name, owner)
        owners[node] = owner
        if type(node) is not Name or node.written:
            owner.bindings.setdefault(name, []).append(node)
            if type(node.parent) is not Update:
                continue
        owner.reads.setdefault(name, []).append(node)


def _names_in(target: Node) -> list[str]:
    if isinstance(target, Name):
        return [target.name] if target.written else []
    return [name for child in target.children() for name in _names_in(child)]


def _owner(name: str, start: Scope) -> Scope:
    scope = start
    while type(scope) is not Module:
        if scope is start or type(scope) is not Class:
            declared = scope.declared.get(name)
            if declared == "global":
                break
            if declared is None and name in scope.bindings:
                return scope
        scope = scope.scope
    return start.module
