"""The walk over the value-flow graph. Each analysis says only which edges it follows."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

from leaklint.analysis.core.queries import current, give_up
from leaklint.analysis.core.values import Frame
from leaklint.analysis.dataflow.edges import Edge, Edges, Kind
from leaklint.facts.nodes import Node

#: Frames multiply, and so the graph of a large model has no useful end. This is beyond the file's own.
_MAX_VERTICES = 10_000

Vertex = tuple[Node, Frame | None]
Step = Callable[[Node, Frame | None], Iterable[Vertex]]


def reachable(starts: Iterable[Vertex], step: Step) -> list[Vertex]:
    """The starts and all that they lead to, nearest first."""
    seen = set(pending := [*dict.fromkeys(starts)])
    limit = _MAX_VERTICES + 2 * len(current().module.nodes)
    for vertex in pending:
        if len(pending) > limit:
            give_up(pending[0][0], "this value flows through too much code to follow")
            break
        new = [other for other in dict.fromkeys(step(*vertex)) if other not in seen]
        seen.update(new)
        pending += new
    return pending


def ends(start: Vertex, step: Step) -> list[Vertex]:
    """The reachable vertices that lead no further."""
    found: list[Vertex] = []

    def noting_ends(node: Node, frame: Frame | None) -> list[Vertex]:
        following = [*step(node, frame)]
        found.extend([] if following else [(node, frame)])
        return following

    reachable([start], noting_ends)
    return found


def along(edges: Edges, kinds: Container[Kind]) -> list[Vertex]:
    """Gaps are passed over: this is for finding things, not for ruling them out."""
    return [(e.node, e.frame) for e in edges if isinstance(e, Edge) and e.kind in kinds]
