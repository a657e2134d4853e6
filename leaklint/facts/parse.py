"""From text to a linked module."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

from leaklint.errors import FileError
from leaklint.facts.fast_path import screened
from leaklint.facts.link import link
from leaklint.facts.nodes import Block, Module, Node, With
from leaklint.facts.syntax import constant
from leaklint.source.limits import MAX_CHARACTERS, MAX_NESTING, check_limits
from leaklint.source.notebook import CELL_MARK, TIMED_CELL_MARK, read_notebook
from leaklint.source.text import is_notebook, normalised

#: Before 3.11, Python's parser may overflow the stack on more text than this.
_SAFE_CHARACTERS = MAX_CHARACTERS if sys.version_info >= (3, 11) else 200_000

Lower = Callable[[Path, str], Block]


def lowered(path: Path, text: str, screens: bool = True) -> Block:
    if len(text) > _SAFE_CHARACTERS:
        check_limits(path, text)
    if screens and (block := screened(text)):
        return block
    from leaklint.facts import cst_tree  # libcst takes longer to import than most runs do

    return cst_tree.lowered(path, text)


def parse(path: Path, name: str, content: str, lower: Lower = lowered) -> Module:
    notebook = read_notebook(path, content) if is_notebook(path) else None
    text = normalised(notebook.text) if notebook else content
    try:
        body = lower(path, text)
        module = Module(name, in_cells(body) if notebook else body, path, text, notebook)
        if link(module) > MAX_NESTING:
            check_limits(path, text)
    except FileError as error:
        if notebook and notebook.marks and error.line:
            cell, line = notebook.place(error.line)
            raise FileError(path, f"cell {cell}, line {line}: {error.cause}") from error
        raise
    except RecursionError as error:
        check_limits(path, text)
        raise FileError(path, "is nested too deeply") from error
    return module


def in_cells(body: Block) -> Block:
    cells: list[With] = []
    for statement in body.statements:
        if constant(statement) in (CELL_MARK, TIMED_CELL_MARK):
            cells.append(With(statement, None, Block([])))
        else:
            cells[-1].body.statements.append(statement)
    return Block(list[Node](cells))
