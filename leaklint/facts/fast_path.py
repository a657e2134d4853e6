"""Lowers a file with Python's own parser, at a fraction of libcst's cost.

The facts are exactly those that libcst's tree gives, so a file in which the rules find nothing is
never given to libcst. Syntax that is not known here is left to libcst.
"""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from leaklint.facts import forms
from leaklint.facts import nodes as n
from leaklint.facts.nodes import Node

_OPERATORS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.MatMult: "@", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&",
    ast.BitOr: "|", ast.BitXor: "^", ast.Invert: "~", ast.USub: "-", ast.UAdd: "+", ast.Not: "not",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.In: "in", ast.NotIn: "not in", ast.Is: "is", ast.IsNot: "is not",
}  # fmt: skip


def python_tree(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an invalid escape is not ours to report
        return ast.parse(text)


def screened(text: str) -> n.Block | None:
    try:
        return _block(python_tree(text).body)
    except (SyntaxError, ValueError, KeyError, RecursionError, MemoryError):
        return None


def _lower(source: ast.AST) -> Node:
    return _LOWER[type(source)](source)


def _all(sources: Sequence[ast.AST]) -> list[Node]:
    return [_LOWER[type(source)](source) for source in sources]


def _optional(source: ast.AST | None) -> Node | None:
    return None if source is None else _LOWER[type(source)](source)


def _target(source: ast.AST) -> Node:
    return forms.written(_lower(source))


def _block(statements: Sequence[ast.stmt]) -> n.Block:
    lowered: list[Node] = []
    for source in statements:
        if type(source) is ast.Import:
            lowered += [forms.plain_import(alias.name, alias.asname) for alias in source.names]
        elif type(source) is ast.ImportFrom:
            origin = source.module or ""
            lowered += [
                n.Import(a.asname or a.name, origin, a.name, source.level) for a in source.names
            ]
        elif type(source) is not ast.Pass:
            lowered.append(_LOWER[type(source)](source))
    return n.Block(lowered)


def _branch(statements: Sequence[ast.stmt]) -> n.Block | None:
    return _block(statements) if statements else None


def _call(source: ast.Call) -> Node:
    func = _LOWER[type(source.func)](source.func)
    if not source.keywords:
        return n.Call(func, _all(source.args), [None] * len(source.args))
    given: list[Any] = [*source.args, *source.keywords]
    if source.args and type(source.args[-1]) is ast.Starred:  # which may follow a keyword
        given.sort(key=_position)
    return n.Call(func, _all(given), [getattr(argument, "arg", None) for argument in given])


def _text(source: ast.JoinedStr) -> Node:
    first = source.values[0] if source.values else None
    return forms.text(_fields(source), str(first.value) if isinstance(first, ast.Constant) else "")


def _fields(source: Any) -> list[Node]:
    fields = [part for part in source.values if isinstance(part, ast.FormattedValue)]
    return [
        node
        for field in fields
        for node in (
            _lower(field.value),
            *(_fields(field.format_spec) if field.format_spec else ()),
        )
    ]


def _choice(source: ast.BoolOp) -> Node:
    whole, *rest = _all(source.values)
    for option in rest:
        whole = n.Choice("or" if isinstance(source.op, ast.Or) else "and", None, [whole, option])
    return whole


def _dict(source: ast.Dict) -> Node:
    pairs = zip(source.keys, _all(source.values), strict=True)
    return n.Display("dict", [n.Pair(_lower(k), v) if k else n.Starred(v, True) for k, v in pairs])


def _comprehension(kind: n.ContainerKind, source: Any, element: Node) -> Node:
    clauses = [n.Clause(_lower(g.iter), _target(g.target), _all(g.ifs)) for g in source.generators]
    return n.Comprehension(kind, clauses, element)


def _parameters(source: ast.arguments) -> list[n.Parameter]:
    positional = [*source.posonlyargs, *source.args]
    defaults = [None] * (len(positional) - len(source.defaults)) + source.defaults
    groups: list[tuple[Any, Sequence[Any], Sequence[Any]]] = [
        ("positional", positional, defaults),
        ("*", [source.vararg], [None]),
        ("keyword", source.kwonlyargs, source.kw_defaults),
        ("**", [source.kwarg], [None]),
    ]
    return [
        n.Parameter(given.arg, kind, _optional(given.annotation), _optional(default))
        for kind, group, values in groups
        for given, default in zip(group, values, strict=True)
        if given
    ]


def _function(source: ast.FunctionDef | ast.AsyncFunctionDef) -> Node:
    body, decorators = _block(source.body), _all(source.decorator_list)
    parameters, is_async = _parameters(source.args), isinstance(source, ast.AsyncFunctionDef)
    return n.Function(
        source.name, body, decorators, parameters, _optional(source.returns), is_async
    )


def _for(source: ast.For) -> Node:
    return n.Loop(
        _lower(source.iter), _target(source.target), _block(source.body), _branch(source.orelse)
    )


def _with(source: ast.With) -> Node:
    body = _block(source.body)
    for item in reversed(source.items):
        target = _target(item.optional_vars) if item.optional_vars else None
        body = n.Block([n.With(_lower(item.context_expr), target, body)])
    return body.statements[0]


def _try(source: ast.Try) -> Node:
    handlers = [
        n.Handler(_optional(h.type), n.Name(h.name, True) if h.name else None, _block(h.body))
        for h in source.handlers
    ]
    return n.Try(_block(source.body), handlers, _branch(source.orelse), _branch(source.finalbody))


def _match(source: ast.Match) -> Node:
    rest: n.Block | None = None
    for case in reversed(source.cases):
        subject = [_lower(source.subject)] if case is source.cases[0] else []
        test = n.Opaque(
            [*subject, *_pattern(case.pattern), *_all([case.guard] if case.guard else [])]
        )
        rest = n.Block([n.If(test, _block(case.body), rest)])
    assert rest is not None
    return rest.statements[0]


def _pattern(source: ast.AST) -> list[Node]:
    if isinstance(source, ast.expr):
        return [_lower(source)]
    if isinstance(source, ast.MatchSingleton):
        return [n.Constant(source.value)]
    parts: list[Any] = sorted(ast.iter_child_nodes(source), key=_position)
    captured = getattr(source, "name", None) or getattr(source, "rest", None)
    found = [node for part in parts for node in _pattern(part)]
    return [*found, n.Name(captured, True)] if captured else found


def _position(source: Any) -> tuple[int, int]:
    return source.lineno, source.col_offset


def _delete(source: ast.Delete) -> Node:
    targets = _all(source.targets)
    return n.Delete(forms.written(targets[0] if len(targets) == 1 else n.Display("tuple", targets)))


def _opaque(*parts: ast.AST | None) -> Node:
    return n.Opaque(_all([part for part in parts if part]))


_LOWER: dict[type, Callable[[Any], Node]] = {
    ast.Name: lambda s: n.Name(s.id),
    ast.Attribute: lambda s: n.Attribute(_LOWER[type(s.value)](s.value), s.attr),
    ast.Constant: lambda s: forms.literal(s.value),
    ast.Call: _call,
    ast.keyword: lambda s: _lower(s.value) if s.arg else n.Starred(_lower(s.value), True),
    ast.Subscript: lambda s: n.Subscript(_lower(s.value), _lower(s.slice)),
    ast.Slice: lambda s: n.Slice(_optional(s.lower), _optional(s.upper), _optional(s.step)),
    ast.Starred: lambda s: n.Starred(_lower(s.value)),
    ast.JoinedStr: _text,
    ast.BinOp: lambda s: n.Operation(_OPERATORS[type(s.op)], [_lower(s.left), _lower(s.right)]),
    ast.UnaryOp: lambda s: forms.unary(_OPERATORS[type(s.op)], _lower(s.operand)),
    ast.Compare: lambda s: n.Operation(_OPERATORS[type(s.ops[0])], _all([s.left, *s.comparators])),
    ast.BoolOp: _choice,
    ast.IfExp: lambda s: n.Choice("if", _lower(s.test), [_lower(s.body), _lower(s.orelse)]),
    ast.List: lambda s: n.Display("list", _all(s.elts)),
    ast.Set: lambda s: n.Display("set", _all(s.elts)),
    ast.Tuple: lambda s: n.Display("tuple", _all(s.elts)),
    ast.Dict: _dict,
    ast.ListComp: lambda s: _comprehension("list", s, _lower(s.elt)),
    ast.SetComp: lambda s: _comprehension("set", s, _lower(s.elt)),
    ast.GeneratorExp: lambda s: _comprehension("generator", s, _lower(s.elt)),
    ast.DictComp: lambda s: _comprehension("dict", s, n.Pair(_lower(s.key), _lower(s.value))),
    ast.Lambda: lambda s: forms.anonymous(_parameters(s.args), _lower(s.body)),
    ast.NamedExpr: lambda s: n.Assign([_target(s.target)], _lower(s.value)),
    ast.Await: lambda s: _lower(s.value),
    ast.Yield: lambda s: n.Yield(_optional(s.value), False),
    ast.YieldFrom: lambda s: n.Yield(_lower(s.value), True),
    ast.Expr: lambda s: _lower(s.value),
    ast.Assign: lambda s: n.Assign([_target(t) for t in s.targets], _lower(s.value)),
    ast.AnnAssign: lambda s: n.Assign(
        [_target(s.target)], _optional(s.value), _lower(s.annotation)
    ),
    ast.AugAssign: lambda s: n.Update(_target(s.target), _OPERATORS[type(s.op)], _lower(s.value)),
    ast.Delete: _delete,
    ast.Return: lambda s: n.Jump("return", _optional(s.value)),
    ast.Raise: lambda s: n.Jump("raise", _opaque(s.exc, s.cause)),
    ast.Assert: lambda s: _opaque(s.test, s.msg),
    ast.Break: lambda s: n.Jump("break"),
    ast.Continue: lambda s: n.Jump("continue"),
    ast.Global: lambda s: n.Declaration("global", s.names),
    ast.Nonlocal: lambda s: n.Declaration("nonlocal", s.names),
    ast.If: lambda s: n.If(_lower(s.test), _block(s.body), _branch(s.orelse)),
    ast.For: _for,
    ast.AsyncFor: _for,
    ast.While: lambda s: n.Loop(_lower(s.test), None, _block(s.body), _branch(s.orelse)),
    ast.With: _with,
    ast.AsyncWith: _with,
    ast.Try: _try,
    ast.Match: _match,
    ast.FunctionDef: _function,
    ast.AsyncFunctionDef: _function,
    ast.ClassDef: lambda s: n.Class(
        s.name, _block(s.body), _all(s.decorator_list), _all(s.bases), _all(s.keywords)
    ),
}
