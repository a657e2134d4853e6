"""The edit that detaches a tensor, which rules of several families make."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from leaklint.facts.nodes import Node
from leaklint.facts.syntax import describe
from leaklint.findings import Fix
from leaklint.fix.editor import Editor


def detached(points: Sequence[Node], caveat: str) -> Fix:
    return with_detach(points).fix(f"detach {listed(points)}", caveat)


def with_detach(points: Sequence[Node], copied: Collection[Node] = ()) -> Editor:
    editor = Editor(points[0].module)
    for point in points:
        editor.chain(point, ".detach().clone()" if point in copied else ".detach()")
    return editor


def listed(nodes: Sequence[Node]) -> str:
    names = dict.fromkeys(map(describe, nodes))
    return "the value" if "…" in names or not names else " and ".join(f"`{name}`" for name in names)
