"""From text to a linked module, and from a node back to its place in the text."""

from __future__ import annotations

import ast
import warnings
from pathlib import Path

import libcst as cst
from libcst.metadata import PositionProvider

from leaklint.errors import FileError
from leaklint.facts.link import link
from leaklint.facts.lower_statements import Lowering
from leaklint.facts.nodes import Module, Node
from leaklint.findings import Span


def parse(path: Path, name: str, text: str) -> Module:
    return _lowered(path, name, text, _syntax_tree(path, text), None)


def locate(module: Module) -> list[Span]:
    """The span of each node, at the index of its id.

    Positions cost more than parsing does, so they are found by parsing again, and only for the
    few modules that a finding points into.
    """
    origins: dict[Node, cst.CSTNode] = {}
    tree = _syntax_tree(module.path, module.text)
    twin = _lowered(module.path, module.name, module.text, tree, origins)
    ranges = cst.MetadataWrapper(tree, unsafe_skip_copy=True).resolve(PositionProvider)
    spans: list[Span] = []
    for node in twin.nodes:
        if node in origins:
            start, end = ranges[origins[node]].start, ranges[origins[node]].end
            spans.append(Span(start.line, start.column + 1, end.line, end.column + 1))
        else:
            spans.append(spans[node.parent.id] if node.parent else Span(1, 1, 1, 1))
    return spans


def _lowered(
    path: Path, name: str, text: str, tree: cst.Module, origins: dict[Node, cst.CSTNode] | None
) -> Module:
    module = Module(name, Lowering(origins).block(tree.body), path, text)
    link(module)
    return module


def _syntax_tree(path: Path, text: str) -> cst.Module:
    try:
        return cst.parse_module(text)
    except (cst.ParserSyntaxError, cst.CSTValidationError, cst.CSTLogicError) as error:
        raise _syntax_error(path, text, error) from error


def _syntax_error(path: Path, text: str, error: Exception) -> FileError:
    """Python's own parser names the line and the cause more exactly than libcst does."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except SyntaxError as clearer:
        return FileError(path, f"syntax error: {clearer.msg}", clearer.lineno)
    except (ValueError, RecursionError, MemoryError):
        pass
    line = error.raw_line if isinstance(error, cst.ParserSyntaxError) else None
    return FileError(path, f"libcst cannot parse this: {str(error).splitlines()[0]}", line)
