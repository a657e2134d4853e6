"""From text to a linked module, and from a node back to its place in the text."""

from __future__ import annotations

import ast
import re
import warnings
from pathlib import Path

import libcst as cst
from libcst.metadata import PositionProvider

from leaklint.errors import FileError
from leaklint.facts.link import link
from leaklint.facts.lower_statements import Lowering
from leaklint.facts.nodes import Block, Module, Node, With
from leaklint.facts.syntax import constant
from leaklint.findings import Span
from leaklint.source.limits import check_limits
from leaklint.source.notebook import CELL_MARK, TIMED_CELL_MARK, read_notebook
from leaklint.source.text import is_notebook, normalised

_PYTHON_2 = re.compile(r"^\s*((print|exec) [^(=]|(except|raise) [\w.]+, *\S)|<>|`|\b0\d+\b|\dL\b")


def parse(path: Path, name: str, content: str) -> Module:
    notebook = read_notebook(path, content) if is_notebook(path) else None
    text = normalised(notebook.text) if notebook else content
    try:
        check_limits(path, text)
        return _lowered(
            Module(name, Block([]), path, text, notebook), _syntax_tree(path, text), None
        )
    except FileError as error:
        if notebook and notebook.marks and error.line:
            cell, line = notebook.place(error.line)
            raise FileError(path, f"cell {cell}, line {line}: {error.cause}") from error
        raise
    except RecursionError as error:
        raise FileError(path, "is nested too deeply") from error


def locate(module: Module) -> list[Span]:
    """The span of each node, at the index of its id.

    Positions cost more than parsing does, so they are found by parsing again, and only for the
    few modules that a finding points into.
    """
    origins: dict[Node, cst.CSTNode] = {}
    tree = _syntax_tree(module.path, module.text)
    twin = _lowered(
        Module(module.name, Block([]), module.path, module.text, module.notebook), tree, origins
    )
    ranges = cst.MetadataWrapper(tree, unsafe_skip_copy=True).resolve(PositionProvider)
    spans: list[Span] = []
    for node in twin.nodes:
        if node in origins:
            start, end = ranges[origins[node]].start, ranges[origins[node]].end
            spans.append(Span(start.line, start.column + 1, end.line, end.column + 1))
        else:
            spans.append(spans[node.parent.id] if node.parent else Span(1, 1, 1, 1))
    return spans


def _lowered(module: Module, tree: cst.Module, origins: dict[Node, cst.CSTNode] | None) -> Module:
    module.body = Lowering(origins).block(tree.body)
    if module.notebook:
        module.body = Block(_as_cells(module.body.statements, origins))
    link(module)
    return module


def _as_cells(statements: list[Node], origins: dict[Node, cst.CSTNode] | None) -> list[Node]:
    cells: list[With] = []
    for statement in statements:
        if constant(statement) in (CELL_MARK, TIMED_CELL_MARK):
            cells.append(With(statement, None, Block([])))
            if origins is not None:
                origins[cells[-1]] = origins[statement]
        else:
            cells[-1].body.statements.append(statement)
    return [*cells]


def _syntax_tree(path: Path, text: str) -> cst.Module:
    try:
        return cst.parse_module(text)
    except (
        cst.ParserSyntaxError,
        cst.CSTValidationError,
        cst.CSTLogicError,
        SyntaxError,
        ValueError,
    ) as error:
        raise _syntax_error(path, text, error) from error
    except BaseException as error:
        if (
            type(error).__name__ != "PanicException"
        ):  # the native parser's, which cannot be imported
            raise
        raise _syntax_error(path, text, error) from error


def _syntax_error(path: Path, text: str, error: BaseException) -> FileError:
    """Python's own parser names the line and the cause more exactly than libcst does."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except SyntaxError as clearer:
        hint = " (is this Python 2?)" if _PYTHON_2.search(clearer.text or "") else ""
        return FileError(path, f"syntax error: {clearer.msg}{hint}", clearer.lineno)
    except (ValueError, RecursionError, MemoryError):
        pass
    line = error.raw_line if isinstance(error, cst.ParserSyntaxError) else None
    cause = str(error).partition("\n")[0]
    return FileError(path, f"libcst cannot parse this: {cause}", line)
