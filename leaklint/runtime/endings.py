"""How a program ended, in words for the report."""

from __future__ import annotations

import ast
import contextlib
import linecache
import os
import traceback
from collections.abc import Sequence

from .heap import PROBE
from .messages import End

#: As torch words it on the CPU, on CUDA and on MPS.
_OUT_OF_MEMORY = ("can't allocate memory", "not enough memory", "out of memory")


class ReadsInput(BaseException):
    """Not an Exception, so that a prompt in a retry loop cannot swallow it."""


class NoSnippet(Exception):
    pass


def ended_by(error: BaseException, own_folders: Sequence[str]) -> End:
    if isinstance(error, NoSnippet):
        return End("not-started", str(error))
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(PROBE)
    ]
    own = [f for f in frames if f.filename.startswith(tuple(own_folders))] or frames
    where = f" at {os.path.basename(own[-1].filename)}:{own[-1].lineno}" if own else ""
    if isinstance(error, ReadsInput):
        return End("failed", f"it reads standard input{where}")
    if isinstance(error, SystemExit):
        if any(os.path.basename(frame.filename) == "argparse.py" for frame in frames):
            return End("failed", f"it needs command-line arguments{where}")
        if error.code:
            return End("failed", f"it exited{where} with {error.code!r}")
        if any(map(_is_in_an_unfinished_loop, own)):
            return End("failed", f"it exited{where}, in the middle of a loop")
        return End("exited", f"it exited{where}")
    message = str(error).strip().partition("\n")[0][:200]
    text = f"it raised {type(error).__name__}{where}: {message}"
    return End("out-of-memory" if _is_out_of_memory(error) else "failed", text)


def _is_in_an_unfinished_loop(frame: traceback.FrameSummary) -> bool:
    """A `while True` has no other way to end."""
    with contextlib.suppress(SyntaxError, ValueError):  # a notebook
        tree = ast.parse("".join(linecache.getlines(frame.filename)))
        loops = (node for node in ast.walk(tree) if isinstance(node, (ast.For, ast.While)))
        finite = (o for o in loops if not isinstance(getattr(o, "test", None), ast.Constant))
        return any(o.lineno <= (frame.lineno or 0) <= (o.end_lineno or 0) for o in finite)
    return False


def _is_out_of_memory(error: BaseException) -> bool:
    named = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    if named or any(words in str(error).lower() for words in _OUT_OF_MEMORY):
        return True
    return error.__cause__ is not None and _is_out_of_memory(error.__cause__)
