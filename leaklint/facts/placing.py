"""From a node back to its place in the text.

libcst's positions cost three times its parse. So only the function that a node is in is parsed for
them, or else the file without its functions.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property

from leaklint.errors import FileError
from leaklint.facts.fast_path import python_tree
from leaklint.facts.layout import Layout
from leaklint.facts.nodes import Block, Function, If, Module, Node
from leaklint.facts.parse import in_cells
from leaklint.findings import Span


class Layouts:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._layouts: dict[Node, Layout] = {module: Layout(Span(1, 1, 1, 1))}

    def of(self, node: Node) -> Layout:
        if node not in self._layouts:
            home = next((n for n in (node, *node.ancestors()) if n in self._function_lines), None)
            try:
                self._place_function(home) if home else self._place_the_rest()
            except FileError:  # a decorator that starts before its expression's line, say
                self._function_lines = {}
                self._place_the_rest()
        return self._layouts[node]

    @cached_property
    def _function_lines(self) -> dict[Node, range]:
        """The lines of each outermost `def`. None are known in syntax newer than this Python."""
        try:
            definitions = list(_definitions(python_tree(self._module.text)))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return {}
        functions = (f for f in self._module.find(Function) if not f.is_lambda)
        outermost = [
            f for f in functions if not any(isinstance(a, Function) for a in f.ancestors())
        ]
        return dict(zip(outermost, definitions, strict=True))

    def _place_function(self, function: Node) -> None:
        numbers = self._function_lines[function]
        lines = self._module.lines[numbers.start - 1 : numbers.stop - 1]
        header = "if 1:" if lines[0][0] in " \t" else ""
        block, layouts = self._parsed([header, *lines])
        (twin,) = block.statements
        twin = twin.body.statements[0] if isinstance(twin, If) else twin
        shifted = {node: layout.shifted(numbers.start - 2) for node, layout in layouts.items()}
        self._take(function, twin, shifted, shifted[twin].span)

    def _place_the_rest(self) -> None:
        lines = list(self._module.lines)
        for numbers in self._function_lines.values():
            first, last = lines[numbers.start - 1], lines[numbers.stop - 2]
            indent = first[: len(first) - len(first.lstrip())]
            # It ends where the function does, so that whatever it is in does too.
            lines[numbers.start - 1 : numbers.stop - 1] = [""] * len(numbers)
            lines[numbers.stop - 2] = f"{indent}def _():".ljust(len(last.rstrip()) - 1) + "0"
        block, layouts = self._parsed(lines)
        twin = in_cells(block) if self._module.notebook else block
        layouts |= {
            cell: layouts[cell.children()[0]] for cell in twin.statements if cell not in layouts
        }
        self._take(self._module.body, twin, layouts, Span(1, 1, 1, 1))

    def _parsed(self, lines: list[str]) -> tuple[Block, dict[Node, Layout]]:
        from leaklint.facts import cst_tree

        return cst_tree.lowered_with_layouts(self._module.path, "\n".join([*lines, ""]))

    def _take(self, node: Node, twin: Node, layouts: dict[Node, Layout], outer: Span) -> None:
        layout = self._layouts[node] = layouts.get(twin) or Layout(outer)
        for child, other in zip(node.children(), twin.children(), strict=True):
            if child not in self._function_lines:
                self._take(child, other, layouts, layout.span)


def _definitions(outer: ast.AST) -> Iterator[range]:
    for node in ast.iter_child_nodes(outer):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(part.lineno for part in (node, *node.decorator_list))
            yield range(first, (node.end_lineno or node.lineno) + 1)
        elif not isinstance(node, ast.expr):
            yield from _definitions(node)
