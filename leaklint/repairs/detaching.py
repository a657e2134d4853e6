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
from leaklint.analysis.fate import Fate
from leaklint.analysis.kept_graphs import KeptGraph
from leaklint.analysis.producers import Made
from leaklint.analysis.values import Frame, Graph, Plain, Tensor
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
from leaklint.facts.syntax import describe, entries
from leaklint.findings import Fix
from leaklint.repairs import names, no_grad
from leaklint.repairs.editor import Editor

_MAX_STEPS = 8


def kept_graph(kept: KeptGraph, is_summed: bool) -> Fix | None:
    points = cut_points(kept.added, kept.turn.frame, is_summed)
    if points and all(point.module is kept.node.module for point, _ in points):
        need = needs.need_of(point for point, _ in points)
        if _allows_cutting(need, kept):
            return detached(points, _caveat(need), is_stored=not is_summed)
    return no_grad.around_evaluation(kept) or _detached_if_tensor(kept)


def _allows_cutting(need: Fate, kept: KeptGraph) -> bool:
    # What a loop has trained on, or a model in evaluation mode has given, is only a record.
    is_a_record = kept.is_training or kept_graphs.evaluates(kept.turn.driver)
    return not need.backward and not need.is_inspected and (is_a_record or not need.escapes)


def _caveat(need: Fate) -> str | None:
    return (
        "code that could not be followed can no longer backpropagate through it"
        if need.escapes
        else None
    )


def _detached_if_tensor(kept: KeptGraph) -> Fix | None:
    """For a variable that is a tensor at some times and a number at others."""
    frame, editor = kept.turn.frame, Editor(kept.node.module)
    parts = (part for value in kept.added for part in entries(value))
    held = [part for part in parts if tensors.graph_in(part, frame)]
    need = needs.need_of(held)
    if not held or not _allows_cutting(need, kept):
        return None
    for part in held:
        is_flat = all(isinstance(a, Tensor | Plain) for a in evaluate.value_of(part, frame))
        if not isinstance(part, Name) or not is_flat:
            return None
        test = names.spelled(editor, "torch.is_tensor", part)
        editor.after(part, f".detach() if {test}({part.name}) else {part.name}")
        if isinstance(part.parent, Operation):
            editor.before(part, "(")
            editor.after(part, ")")
    return editor.fix(f"detach {_listed(held)}", _caveat(need))


def detached(points: list[Made], caveat: str | None, is_stored: bool = False) -> Fix:
    editor = Editor(points[0][0].module)
    for point, frame in points:
        is_copied = is_stored and _may_pin_storage(point, frame)
        editor.chain(point, ".detach().clone()" if is_copied else ".detach()")
    return editor.fix(f"detach {_listed([point for point, _ in points])}", caveat)


def _listed(nodes: Sequence[Node]) -> str:
    names = dict.fromkeys(map(describe, nodes))
    return "the value" if "…" in names else " and ".join(f"`{name}`" for name in names)


def _may_pin_storage(point: Node, frame: Frame | None) -> bool:
    """A detached loss or slice shares a larger storage. A copy does not, nor sees later changes."""
    is_part = producers.small_view(point, frame) or not producers.holds_bulk(point, frame)
    return bool(is_part) and not (
        mutation.would_copy_differ(point, frame) or mutation.copy_caveat(point, frame)
    )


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
        if any(_is_in_a_model(part) and part.scope is not value.scope for part, _ in parts):
            return None
        is_arithmetic = is_number or (isinstance(value, Operation) and value.operator != "+")
        inner = _points_in(parts, is_arithmetic, steps - 1) if parts and steps else None
        if not inner or _is_filled_later(value):
            return None
        found += inner
    return found


def _is_in_a_model(node: Node) -> bool:
    """What a model returns is for all of its callers, of which some train."""
    return node.scope.name in ("forward", "__call__")


def _parts(value: Node) -> list[Node]:
    if isinstance(value, Display | Operation | Starred):
        return [part.value if isinstance(part, Pair) else part for part in value.children()]
    if isinstance(value, Comprehension):
        return [value.element.value if isinstance(value.element, Pair) else value.element]
    if isinstance(value, Call) and value.arguments:
        is_record = references.is_field_of_record(value.arguments[0], value)
        if is_record or evaluate.foreign_name(value.func) == "builtins.dict":
            return value.arguments
    return []


def _is_filled_later(value: Node) -> bool:
    """Whether a container gets entries that are not written where it is made."""
    return isinstance(value, Name) and mutation.is_added_to(value)
