"""Numbers a lowered tree, links it upwards, and fills in its scopes and indexes."""

from __future__ import annotations

from leaklint.facts.nodes import (
    Attribute,
    Call,
    Class,
    Clause,
    Comprehension,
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


def link(module: Module) -> None:
    named: list[tuple[Name | Import | Parameter | Function | Class, Clause | None]] = []

    def visit(node: Node, parent: Node | None, scope: Scope, looped: _Variables) -> None:
        node.id, node.parent, node.scope = len(module.nodes), parent, scope
        module.nodes.append(node)
        if isinstance(node, Name):
            named.append((node, looped.get(node.name)))
        elif isinstance(node, Attribute):
            module.attributes.setdefault(node.name, []).append(node)
        elif isinstance(node, Call):
            module.calls.setdefault(node.name, []).append(node)
        elif isinstance(node, Import | Parameter):
            named.append((node, None))
        elif isinstance(node, Declaration):
            scope.declared.update(dict.fromkeys(node.names, node.kind))

        if isinstance(node, Scope):
            visit_scope(node, scope, looped)
        elif isinstance(node, Comprehension):
            visit_comprehension(node, scope, looped)
        else:
            # A default is evaluated where the function is defined, not inside it.
            outer = scope.scope if isinstance(node, Parameter) else scope
            for child in node.children():
                visit(child, node, outer, looped)
        node.end = len(module.nodes) - 1

    def visit_scope(node: Scope, outer: Scope, looped: _Variables) -> None:
        node.root = module
        inner = looped
        if isinstance(node, Function):
            own = {parameter.name for parameter in node.parameters}
            inner = {name: clause for name, clause in looped.items() if name not in own}
        if isinstance(node, Class) or (isinstance(node, Function) and not node.is_lambda):
            named.append((node, None))
        for child in node.children():
            if isinstance(child, Parameter):
                visit(child, node, node, looped)
            elif child is node.body:
                visit(child, node, node, inner)
            else:
                visit(child, node, outer, looped)

    def visit_comprehension(node: Comprehension, scope: Scope, looped: _Variables) -> None:
        for clause in node.clauses:
            clause.id, clause.parent, clause.scope = len(module.nodes), node, scope
            module.nodes.append(clause)
            visit(clause.iterable, clause, scope, looped)
            looped = looped | dict.fromkeys(_names_in(clause.target), clause)
            for child in (clause.target, *clause.conditions):
                visit(child, clause, scope, looped)
            clause.end = len(module.nodes) - 1
        visit(node.element, node, scope, looped)

    visit(module, None, module, {})

    for node, clause in named:
        if clause is None and _binds(node) and node.name not in node.scope.declared:
            node.scope.bindings.setdefault(node.name, [])
    for node, clause in named:
        owner = module.owners[node] = clause or _owner(node.name, node.scope)
        if isinstance(owner, Scope):
            if _binds(node):
                owner.bindings.setdefault(node.name, []).append(node)
            if isinstance(node, Name) and (not node.written or isinstance(node.parent, Update)):
                owner.reads.setdefault(node.name, []).append(node)


def _binds(node: Node) -> bool:
    return not isinstance(node, Name) or node.written


def _names_in(target: Node) -> list[str]:
    if isinstance(target, Name):
        return [target.name] if target.written else []
    return [name for child in target.children() for name in _names_in(child)]


def _owner(name: str, start: Scope) -> Scope:
    scope = start
    while not isinstance(scope, Module):
        if scope is start or not isinstance(scope, Class):
            declared = scope.declared.get(name)
            if declared == "global":
                break
            if declared is None and name in scope.bindings:
                return scope
        scope = scope.scope
    return start.root
