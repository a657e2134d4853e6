"""Detaching what is summed or collected, at a point beyond which nothing needs its graph."""

from __future__ import annotations

from collections.abc import Sequence

from leaklint.analysis import (
    certainty,
    evaluate,
    kept_graphs,
    mutation,
    needs,
    producers,
    references,
    tensors,
)
from leaklint.analysis.kept_graphs import KeptGraph
from leaklint.analysis.producers import Made
from leaklint.analysis.values import Frame, Graph
from leaklint.facts.nodes import (
    Call,
    Comprehension,
    Display,
    Name,
    Node,
    Operation,
    Pair,
    Starred,
)
from leaklint.facts.syntax import describe
from leaklint.findings import Fix
from leaklint.repairs import no_grad
from leaklint.repairs.editor import Editor

_MAX_STEPS = 8
UNSEEN_BACKWARD = "code that was not read can no longer backpropagate through it"


def kept_graph(kept: KeptGraph, is_summed: bool) -> Fix | None:
    points = cut_points(kept.added, kept.turn.frame, is_summed)
    if points and all(point.module is kept.node.module for point, _ in points):
        need = needs.need_of(point for point, _ in points)
        if need.backward:
            return None
        # What a loop has trained on, or a model in evaluation mode has given, is only a record.
        is_a_record = kept.is_training or kept_graphs.evaluates(kept.turn.driver)
        if is_a_record or not need.escapes:
            caveat = UNSEEN_BACKWARD if need.escapes else None
            return detached(points, caveat, is_stored=not is_summed)
    return no_grad.around_evaluation(kept)


def detached(points: list[Made], caveat: str | None, is_stored: bool = False) -> Fix:
    editor = Editor(points[0][0].module)
    for point, frame in points:
        is_copied = is_stored and _may_pin_storage(point, frame)
        editor.chain(point, ".detach().clone()" if is_copied else ".detach()")
    return editor.fix(f"detach {listed([point for point, _ in points])}", caveat)


def listed(nodes: Sequence[Node]) -> str:
    names = dict.fromkeys(map(describe, nodes))
    return "the value" if "…" in names else " and ".join(f"`{name}`" for name in names)


def _may_pin_storage(point: Node, frame: Frame | None) -> bool:
    """A detached loss or slice shares a larger storage. A copy does not, nor sees later changes."""
    is_part = producers.small_view(point, frame) or not producers.holds_bulk(point, frame)
    return bool(is_part) and not mutation.may_change_later(point, frame)


def cut_points(values: Sequence[Node], frame: Frame | None, is_number: bool = False) -> list[Made]:
    """The tensors to detach so that these values have no graph; none if that cannot be done."""
    found = _points_in([(value, frame) for value in values], is_number, _MAX_STEPS)
    return list({point: (point, where) for point, where in found or ()}.values())


def _points_in(values: list[Made], is_number: bool, steps: int) -> list[Made] | None:
    found: list[Made] = []
    for value, frame in values:
        graph = tensors.most_attached(tensors.contents(evaluate.value_of(value, frame))).graph
        if graph < Graph.LEAF:
            continue
        # The edit holds for every caller, so the frame has no say in whether it is a tensor.
        if not isinstance(value, Starred) and certainty.is_surely_tensor(value, None, is_number):
            found.append((value, frame))
            continue
        parts = [(part, frame) for part in _parts(value)] or certainty.passed_on(value, frame)
        is_arithmetic = is_number or (isinstance(value, Operation) and value.operator != "+")
        inner = _points_in(parts, is_arithmetic, steps - 1) if parts and steps else None
        if not inner or _is_filled_later(value):
            return None
        found += inner
    return found


def _parts(value: Node) -> list[Node]:
    if isinstance(value, Display | Operation | Starred):
        return value.children()
    if isinstance(value, Pair):
        return [value.value]
    if isinstance(value, Comprehension):
        return [value.element]
    if isinstance(value, Call) and value.arguments:
        is_record = references.is_field_of_record(value.arguments[0], value)
        if is_record or evaluate.foreign_name(value.func) == "builtins.dict":
            return value.arguments
    return []


def _is_filled_later(value: Node) -> bool:
    """Whether a container gets entries that are not written where it is made."""
    return isinstance(value, Name) and mutation.is_added_to(value)
