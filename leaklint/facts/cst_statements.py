"""Lowers libcst's statements."""

from __future__ import annotations

from collections.abc import Iterable

import libcst as cst
from libcst.helpers import get_full_name_for_node

from leaklint.facts import forms
from leaklint.facts import nodes as n
from leaklint.facts.cst_expressions import ExpressionLowering, operator_symbol
from leaklint.facts.nodes import Node


class Lowering(ExpressionLowering):
    def block(self, statements: Iterable[cst.CSTNode]) -> n.Block:
        lowered: list[Node] = []
        for line in statements:
            for source in line.body if isinstance(line, cst.SimpleStatementLine) else (line,):
                if isinstance(source, cst.Import | cst.ImportFrom):
                    lowered += [self.mark(node, source) for node in _imports(source)]
                elif not isinstance(source, cst.Pass):
                    lowered.append(self.lower(source))
        return n.Block(lowered)

    def _branch(self, source: cst.Else | cst.Finally | cst.If | None) -> n.Block | None:
        if source is None:
            return None
        return self.block([source] if isinstance(source, cst.If) else source.body.body)

    def _alias(self, source: cst.AsName | None) -> Node | None:
        return None if source is None else self.target(source.name)

    def _Expr(self, source: cst.Expr) -> Node:
        return self.lower(source.value)

    def _Assign(self, source: cst.Assign) -> Node:
        return n.Assign([self.target(t.target) for t in source.targets], self.lower(source.value))

    def _AnnAssign(self, source: cst.AnnAssign) -> Node:
        annotation = self.lower(source.annotation)
        return n.Assign([self.target(source.target)], self.optional(source.value), annotation)

    def _AugAssign(self, source: cst.AugAssign) -> Node:
        symbol = operator_symbol(source.operator)
        return n.Update(self.target(source.target), symbol, self.lower(source.value))

    def _Del(self, source: cst.Del) -> Node:
        target: cst.CSTNode = source.target
        if isinstance(target, cst.Tuple) and len(target.elements) == 1 and not target.lpar:
            target = target.elements[0]
        return n.Delete(self.target(target))

    def _Return(self, source: cst.Return) -> Node:
        return n.Jump("return", self.optional(source.value))

    def _Raise(self, source: cst.Raise) -> Node:
        return n.Jump("raise", self._opaque(source))

    def _Break(self, source: cst.Break) -> Node:
        return n.Jump("break")

    def _Continue(self, source: cst.Continue) -> Node:
        return n.Jump("continue")

    def _Global(self, source: cst.Global | cst.Nonlocal) -> Node:
        names = [item.name.value for item in source.names]
        return n.Declaration("global" if isinstance(source, cst.Global) else "nonlocal", names)

    _Nonlocal = _Global

    def _If(self, source: cst.If) -> Node:
        body = self.block(source.body.body)
        return n.If(self.lower(source.test), body, self._branch(source.orelse))

    def _For(self, source: cst.For) -> Node:
        body, orelse = self.block(source.body.body), self._branch(source.orelse)
        return n.Loop(self.lower(source.iter), self.target(source.target), body, orelse)

    def _While(self, source: cst.While) -> Node:
        body, orelse = self.block(source.body.body), self._branch(source.orelse)
        return n.Loop(self.lower(source.test), None, body, orelse)

    def _With(self, source: cst.With) -> Node:
        body = self.block(source.body.body)
        for item in reversed(source.items):
            node = n.With(self.lower(item.item), self._alias(item.asname), body)
            body = n.Block([self.mark(node, source)])
        return body.statements[0]

    def _Try(self, source: cst.Try | cst.TryStar) -> Node:
        handlers = [
            self.mark(
                n.Handler(self.optional(h.type), self._alias(h.name), self.block(h.body.body)), h
            )
            for h in source.handlers
        ]
        body = self.block(source.body.body)
        return n.Try(body, handlers, self._branch(source.orelse), self._branch(source.finalbody))

    _TryStar = _Try

    def _Match(self, source: cst.Match) -> Node:
        rest: n.Block | None = None
        for case in reversed(source.cases):
            test = self._pattern(case.pattern)
            if case.guard is not None:
                test.append(self.lower(case.guard))
            if case is source.cases[0]:
                test.insert(0, self.lower(source.subject))
            node = n.If(n.Opaque(test), self.block(case.body.body), rest)
            rest = n.Block([self.mark(node, case)])
        assert rest is not None
        return rest.statements[0]

    def _pattern(self, source: cst.CSTNode) -> list[Node]:
        if isinstance(source, cst.BaseExpression):
            return [self.lower(source)]
        if isinstance(source, cst.MatchKeywordElement):
            return self._pattern(source.pattern)
        captured = getattr(source, "name", None) or getattr(source, "rest", None)
        parts = [c for c in source.children if c is not captured]
        found = [node for part in parts for node in self._pattern(part)]
        return [*found, self.target(captured)] if captured else found

    def _FunctionDef(self, source: cst.FunctionDef) -> Node:
        function = n.Function(
            source.name.value,
            self.mark(self.block(source.body.body), source.body),
            [self.lower(decorator.decorator) for decorator in source.decorators],
            self.parameters(source.params),
            self.optional(source.returns),
            source.asynchronous is not None,
        )
        return self.mark(function, source.name)

    def _ClassDef(self, source: cst.ClassDef) -> Node:
        definition = n.Class(
            source.name.value,
            self.mark(self.block(source.body.body), source.body),
            [self.lower(decorator.decorator) for decorator in source.decorators],
            [self.lower(base) for base in source.bases],
            [self.lower(keyword) for keyword in source.keywords],
        )
        return self.mark(definition, source.name)


def _imports(source: cst.Import | cst.ImportFrom) -> list[Node]:
    if isinstance(source, cst.Import):
        return [forms.plain_import(a.evaluated_name, a.evaluated_alias) for a in source.names]
    origin = (get_full_name_for_node(source.module) if source.module else None) or ""
    level = len(source.relative)
    if isinstance(source.names, cst.ImportStar):
        return [n.Import("*", origin, "*", level)]
    return [
        n.Import(alias.evaluated_alias or alias.evaluated_name, origin, alias.evaluated_name, level)
        for alias in source.names
    ]
