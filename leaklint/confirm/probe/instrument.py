"""Compiles the user's files with calls to the recorder in them. The files are not changed."""

from __future__ import annotations

import ast
import builtins
import importlib.machinery
import importlib.util
import linecache
import os
import re
import types
from collections.abc import Sequence
from typing import Any

from .kinds import BY_ALLOCATOR

#: The builtin through which instrumented code reaches the recorder.
RECORDER = "__leaklint__"

_COMPILERS = re.compile(r"'(n?jit|compile|script|vectorize)'")

_PROBE = os.path.dirname(os.path.realpath(__file__))

_PLAIN_BUILTINS = frozenset(vars(builtins)) - {"next"}

_AROUND_THE_EXPRESSION = ("result", *BY_ALLOCATOR)

Site = dict[str, Any]


class Instrumenter:
    def __init__(self, job: dict[str, Any]) -> None:
        self._folders = tuple(os.path.join(os.path.realpath(f), "") for f in job["own_folders"])
        self._fixed = {
            os.path.realpath(path): text.encode("latin-1") for path, text in job["sources"].items()
        }
        self._sites: dict[str, list[Site]] = {}
        for index, finding in enumerate(job["findings"]):
            for site in finding["sites"]:
                entry = {**site, "finding": index, "kind": finding["kind"]}
                self._sites.setdefault(os.path.realpath(site["path"]), []).append(entry)

    def install(self) -> None:
        """Instrument the flagged files, and the project's own, as they are imported."""
        loader: Any = importlib.machinery.SourceFileLoader
        plain = loader.get_code

        def get_code(this: Any, name: str) -> types.CodeType:
            if self.wants(this.path):
                return self.compile(this.get_data(this.path), this.path)
            code: types.CodeType = plain(this, name)
            return code

        loader.get_code = get_code

    def wants(self, path: str) -> bool:
        real = os.path.realpath(path)
        is_own = (
            real.startswith(self._folders)
            and "-packages" + os.sep not in real
            and not real.startswith(_PROBE)
        )
        return real in self._sites or real in self._fixed or is_own

    def compile(self, source: bytes, path: str) -> types.CodeType:
        if (fixed := self._fixed.get(os.path.realpath(path))) is not None:
            # AutoGraph and TorchScript compile from the source that they find by line number.
            source, lines = fixed, importlib.util.decode_source(fixed).splitlines(keepends=True)
            linecache.cache[path] = len(fixed), None, lines, path
        tree = self.rewritten(ast.parse(source, path), source, path)
        return compile(tree, path, "exec", dont_inherit=True)

    def rewritten(self, tree: ast.Module, source: bytes, path: str) -> ast.Module:
        lines = importlib.util.decode_source(source).split("\n")
        sites: dict[tuple[int, ...], list[Site]] = {}
        for site in self._sites.get(os.path.realpath(path), ()):
            sites.setdefault(_in_bytes(site["span"], lines), []).append(site)
        rewritten: ast.Module = _Rewriter(path, sites).visit(tree)
        return ast.fix_missing_locations(rewritten)


def _in_bytes(span: Sequence[int], lines: list[str]) -> tuple[int, ...]:
    """Our columns count characters from 1; `ast`'s count UTF-8 bytes from 0."""
    line, column, end_line, end_column = span
    start, end = lines[line - 1][: column - 1], lines[end_line - 1][: end_column - 1]
    return line, len(start.encode()), end_line, len(end.encode())


def _call(method: str, *arguments: object) -> ast.Call:
    recorder = ast.Attribute(ast.Name(RECORDER, ast.Load()), method, ast.Load())
    nodes: list[Any] = [a if isinstance(a, ast.expr) else ast.Constant(a) for a in arguments]  # type: ignore[arg-type]
    return ast.Call(recorder, nodes, [])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, path: str, sites: dict[tuple[int, ...], list[Site]]) -> None:
        self._path, self._sites = path, sites
        #: What the current statement is to be followed by.
        self._afterwards: list[ast.stmt] = []

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr):
            return self._expression(node)
        if not isinstance(node, ast.stmt):
            return self.generic_visit(node)
        if any(_COMPILERS.search(ast.dump(d)) for d in getattr(node, "decorator_list", ())):
            return node  # a compiler would trip over the recorder
        is_watched = isinstance(node, (ast.For, ast.While)) and self._may_matter(node)
        outer, self._afterwards = self._afterwards, []
        self.generic_visit(node)
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            self._on_entry(node)
        statement = (
            self._loop(node) if is_watched and isinstance(node, (ast.For, ast.While)) else node
        )
        added, self._afterwards = self._afterwards, outer
        return [statement, *(ast.copy_location(extra, node) for extra in added)]

    def _may_matter(self, loop: Any) -> bool:
        """A loop that has no flagged line, and calls only builtins, is left to run at full speed."""
        if any(loop.lineno <= span[0] <= loop.end_lineno for span in self._sites):
            return True
        called = (node.func for node in ast.walk(loop) if isinstance(node, ast.Call))
        return any(getattr(function, "id", "") not in _PLAIN_BUILTINS for function in called)

    def _on_entry(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        """Watch what the decorators have made of a function, each time its body runs."""
        for sites in [sites for span, sites in self._sites.items() if span[0] == function.lineno]:
            for site in sites:
                if site["expression"]:
                    decorated = ast.parse(site["expression"], mode="eval").body
                    call = ast.Expr(_call("see", site["finding"], None, None, decorated))
                    for part in ast.walk(call):
                        ast.copy_location(part, function)
                    function.body.insert(ast.get_docstring(function) is not None, call)

    def _expression(self, node: ast.expr) -> ast.expr:
        span = node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0
        is_watched = isinstance(node, _COMPREHENSIONS) and self._may_matter(node)
        sites = self._sites.pop(span, [])
        self.generic_visit(node)
        wrapped = self._comprehension(node) if is_watched else node
        for site in sites:
            finding, attribute = site["finding"], site["attribute"]
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                value = ast.Name(node.id, ast.Load())
                self._afterwards.append(
                    ast.Expr(_call("see", finding, attribute, node.lineno, value))
                )
            elif site["kind"] in _AROUND_THE_EXPRESSION:
                wrapped = _call("made", _call("begin", finding), wrapped)
            else:
                wrapped = _call("see", finding, attribute, None, wrapped)
        return ast.copy_location(wrapped, node)

    def _comprehension(self, node: Any) -> Any:
        first = node.generators[0]
        if not first.is_async:
            first.iter = _call("iterate", f"{self._path}:{node.lineno}", first.iter)
        return node

    def _loop(self, loop: ast.For | ast.While) -> ast.stmt:
        name = f"{self._path}:{loop.lineno}"
        loop.body.insert(0, ast.copy_location(ast.Expr(_call("turn", name)), loop))
        if loop.orelse or any(isinstance(node, _EXITS) for node in ast.walk(loop)):
            # Not repeated: its exits, and a generator's pauses, are the program's to decide.
            enter, leave = ast.Expr(_call("enter", name)), ast.Expr(_call("leave", name))
            return ast.copy_location(ast.Try([enter, loop], [], [], [leave]), loop)
        target = ast.Subscript(ast.Dict([], []), ast.Constant(0), ast.Store())  # binds no name
        return ast.copy_location(ast.For(target, _call("rounds", name), [loop], []), loop)


_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_EXITS = (ast.Break, ast.Yield, ast.YieldFrom, ast.Await)
