"""The edit that detaches a tensor, which rules of several families make."""

from __future__ import annotations

from collections.abc import Sequence

from leaklint.analysis import (
    mutation,
    producers,
)
from leaklint.analysis.core.values import Frame
from leaklint.analysis.dataflow.walk import Vertex
from leaklint.facts.nodes import (
    Node,
)
from leaklint.facts.syntax import describe
from leaklint.findings import Fix
from leaklint.fix.editor import Editor


def detached(points: list[Vertex], caveat: str) -> Fix:
    return _with_detach(points).fix(f"detach {_listed([point for point, _ in points])}", caveat)


def _with_detach(points: list[Vertex], is_stored: bool = False) -> Editor:
    editor = Editor(points[0][0].module)
    for point, frame in points:
        is_copied = is_stored and _may_pin_storage(point, frame)
        editor.chain(point, ".detach().clone()" if is_copied else ".detach()")
    return editor


def _listed(nodes: Sequence[Node]) -> str:
    names = dict.fromkeys(map(describe, nodes))
    return "the value" if "…" in names else " and ".join(f"`{name}`" for name in names)


def _may_pin_storage(point: Node, frame: Frame | None) -> bool:
    """A detached loss or slice shares a larger storage. A copy does not, nor sees later changes."""
    is_part = producers.small_view(point, frame) or not producers.holds_bulk(point, frame)
    return bool(is_part) and mutation.doubt_about_copying(point) is None
