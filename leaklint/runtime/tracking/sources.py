"""Which of the user's lines store under a name, by their text. For where no count shows the line."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Callable, Collection, Iterable, Iterator

_ADDERS = frozenset("add append appendleft extend insert put setdefault update".split())
_REGISTRARS = {
    "_backward_hooks": ("register_hook", "register_backward_hook", "register_full_backward_hook"),
    "_forward_hooks": ("register_forward_hook",),
    "_forward_pre_hooks": ("register_forward_pre_hook",),
}

Test = Callable[[ast.AST], bool]


def adds_to(name: str) -> Test:
    def test(node: ast.AST) -> bool:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            method = node.func.attr
            is_in_place = method in _ADDERS or (method.endswith("_") and method != "zero_")
            is_added = is_in_place and _is_part_of(node.func.value, name)
            return is_added or method in _REGISTRARS.get(name, ())
        if isinstance(node, ast.keyword):
            return name == "grad" and node.arg == "create_graph"
        if isinstance(node, ast.AugAssign):
            return _is_part_of(node.target, name)
        return _is_written(node) and isinstance(node, ast.Subscript) and _is_part_of(node, name)

    return test


def assigns(name: str, kind: type = ast.expr) -> Test:
    def test(node: ast.AST) -> bool:
        if not isinstance(node, ast.Assign) or isinstance(node.value, ast.Constant):
            return False
        targets = (part for target in node.targets for part in ast.walk(target))
        return any(isinstance(t, kind) and _is_written(t) and _name_of(t) == name for t in targets)

    return test


def sets_attribute(name: str) -> Test:
    return assigns(name, ast.Attribute)


def hands_over(method: str) -> Test:
    def test(node: ast.AST) -> bool:
        given = (
            [*node.args, *(k.value for k in node.keywords)] if isinstance(node, ast.Call) else []
        )
        return any(_name_of(argument) == method for argument in given)

    return test


def writes_in_place(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and _is_written(node)


def line_that(tests: Iterable[Test], files: Iterable[str], run: Collection[str]) -> str | None:
    """The first test to match decides. Where some lines are known to run, it must be one of them."""
    trees = {file: tree for file in files if (tree := _parsed(file))}
    for test in tests:
        found = [line for file, tree in trees.items() for line in _matches(test, file, tree, run)]
        if found:
            return found[0]
    return None


def _matches(test: Test, file: str, tree: ast.AST, run: Collection[str]) -> Iterator[str]:
    lines = sorted(getattr(node, "lineno", 0) for node in ast.walk(tree) if test(node))
    return (f"{file}:{line}" for line in lines if not run or f"{file}:{line}" in run)


def _parsed(file: str) -> ast.AST | None:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return None


def _is_written(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _name_of(node: ast.AST) -> object:
    if isinstance(node, ast.Subscript):
        return getattr(node.slice, "value", None)
    return getattr(node, "attr", getattr(node, "id", None))


def _is_part_of(node: ast.AST, name: str) -> bool:
    while _name_of(node) != name and isinstance(node, ast.Subscript):
        node = node.value
    return _name_of(node) == name
