"""Parsing with libcst, which reads every version of Python and knows where each node stands."""

from __future__ import annotations

import re
from pathlib import Path

import libcst as cst

from leaklint.errors import FileError
from leaklint.facts.cst_layout import LayoutReader
from leaklint.facts.cst_statements import Lowering
from leaklint.facts.fast_path import python_tree
from leaklint.facts.layout import Layout
from leaklint.facts.nodes import Block, Node
from leaklint.source.limits import check_limits

_PYTHON_2 = re.compile(r"^\s*((print|exec) [^(=]|(except|raise) [\w.]+, *\S)|<>|`|\b0\d+\b|\dL\b")


def lowered(path: Path, text: str) -> Block:
    return Lowering(None).block(_syntax_tree(path, text).body)


def lowered_with_layouts(path: Path, text: str) -> tuple[Block, dict[Node, Layout]]:
    """Nodes that stand for no text of their own, such as most blocks, have no layout."""
    origins: dict[Node, cst.CSTNode] = {}
    tree = _syntax_tree(path, text)
    block = Lowering(origins).block(tree.body)
    reader = LayoutReader(tree)
    return block, {node: reader.layout(origin) for node, origin in origins.items()}


def _syntax_tree(path: Path, text: str) -> cst.Module:
    check_limits(path, text)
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
        # The native parser's own exception cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        raise _syntax_error(path, text, error) from error


def _syntax_error(path: Path, text: str, error: BaseException) -> FileError:
    """Python's own parser names the line and the cause more exactly than libcst does."""
    try:
        python_tree(text)
    except SyntaxError as clearer:
        hint = " (is this Python 2?)" if _PYTHON_2.search(clearer.text or "") else ""
        return FileError(path, f"syntax error: {clearer.msg}{hint}", clearer.lineno)
    except (ValueError, RecursionError, MemoryError):
        pass
    line = error.raw_line if isinstance(error, cst.ParserSyntaxError) else None
    cause = str(error).partition("\n")[0]
    return FileError(path, f"libcst cannot parse this: {cause}", line)
