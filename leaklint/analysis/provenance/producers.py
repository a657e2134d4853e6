"""Which expression made a tensor, and what that says of its size."""

from __future__ import annotations

from leaklint.analysis.core import flow
from leaklint.analysis.core.queries import current, query
from leaklint.analysis.core.values import (
    PLAIN,
    ForeignObject,
    Frame,
    Graph,
    Tensor,
    atoms,
    known_constant,
)
from leaklint.analysis.dataflow import walk
from leaklint.analysis.dataflow.edges import SAME_OBJECT, Kind
from leaklint.analysis.dataflow.value_flow import (
    INTO_CALLEES,
    WITHIN_FUNCTION,
)
from leaklint.analysis.dataflow.walk import Vertex
from leaklint.analysis.infer import (
    evaluate,
    parameters,
    tensors,
    trainable,
    usage_evidence,
    variables,
)
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Constant,
    Display,
    Name,
    Node,
    Operation,
    Parameter,
    Slice,
    Subscript,
)
from leaklint.facts.syntax import (
    constant,
    entries,
    method_call_on,
    targets_of,
)
from leaklint.models import arrays, conventions, torch

#: A slice of no more entries than this is taken to be a small part of its tensor.
_SMALL_SLICE = 32


def producers(node: Node, frame: Frame | None, through: frozenset[str]) -> list[Vertex]:
    """The expressions or bindings behind a value, past names, calls, containers and some methods."""
    return walk.ends((node, frame), lambda source, at: _behind(source, at, through))


def _behind(node: Node, frame: Frame | None, through: frozenset[str]) -> list[Vertex]:
    if isinstance(node, Call) and node.receiver and node.name in through:
        return [(node.receiver, frame)]
    if isinstance(node, Attribute):
        return [(node.value, frame)] if node.name == "data" else []
    kinds = SAME_OBJECT | {Kind.PACKED} if isinstance(node, Display) else SAME_OBJECT
    return walk.along(INTO_CALLEES.predecessors(node, frame), kinds)


def holds_bulk(node: Node, frame: Frame | None) -> bool:
    """Whether a value holds a tensor that is not known to be a single number."""
    return any(_is_bulk(entry, frame) for entry in entries(node))


def _is_bulk(node: Node, frame: Frame | None) -> bool:
    named = node
    while isinstance(named, Call) and named.receiver and named.name in torch.SHAPE_KEEPERS:
        named = named.receiver
    if isinstance(named, Name) and named.name.endswith("loss"):
        return False
    if isinstance(named, Name) and any(map(_is_declared_numbers, flow.definitions(named))):
        return False
    for made, where in producers(node, frame, torch.SHAPE_KEEPERS):
        is_binding = isinstance(made, Parameter) or getattr(made, "written", False)
        value = (variables.bound_value if is_binding else evaluate.value_of)(made, where)
        found = atoms(tuple(tensors.contents(value)), Tensor)
        is_data = any(tensor.graph is not Graph.LEAF for tensor in found) or _is_detached(node)
        if is_data and not _is_scalar(made, where):
            return True
    return False


def _is_declared_numbers(binding: Node) -> bool:
    """`scores: dict[str, float]`. Tensors that are passed all the same are single numbers."""
    if not isinstance(binding, Parameter) or binding.annotation is None:
        return False
    return tuple(tensors.contents(parameters.annotated(binding.annotation))) == PLAIN


def holds_arrays(node: Node, frame: Frame | None) -> bool:
    """The same for what is large and no tensor by its value: an array, an image, a step's batch."""
    for made, where in producers(node, frame, torch.SHAPE_KEEPERS | {"astype", "copy"}):
        if isinstance(made, Parameter) and made.name in current().models.step_tensors:
            if current().models.is_step(made.scope.name):
                return True
        elif isinstance(made, Call) and made.name == "numpy" and made.receiver:
            sources = producers(made.receiver, where, torch.SHAPE_KEEPERS)
            if not any(_is_scalar(*source) or _is_labels(source[0]) for source in sources):
                return True
        elif isinstance(made, Call) and evaluate.foreign_name(made.func) in arrays.BULK_MAKERS:
            return True
    return False


def _is_labels(node: Node) -> bool:
    """One number for each sample, or so it is named."""
    name = getattr(node, "name", "")
    return name in torch.INTEGER_RESULTS or name in torch.REDUCTIONS or conventions.is_loss(name)


def _is_detached(node: Node) -> bool:
    """An unknown that is detached is a tensor."""
    return any(
        call.name == "detach" and tensors.is_tensor(_last_in_chain(call))
        for call in node.find(Call)
    )


def _last_in_chain(call: Call) -> Node:
    """`x.detach().cpu().numpy()` for `x.detach()`."""
    while following := method_call_on(call):
        call = following
    return call.parent if isinstance(call.parent, Call) and not call.parent.receiver else call


@query(unknown=False, on_cycle=True)
def _is_scalar(node: Node, frame: Frame | None) -> bool:
    if behind := _behind(node, frame, torch.SHAPE_KEEPERS):
        return all(_is_scalar(*source) for source in behind)
    if isinstance(node, Operation):
        return all(_is_scalar(o, frame) for o in node.operands if tensors.is_tensor(o, frame))
    if not isinstance(node, Call):
        is_named = isinstance(node, Parameter) and conventions.is_loss(node.name)
        return is_named or (getattr(node, "written", False) and usage_evidence.is_loss(node))
    if loss_name(node, frame) or any(usage_evidence.is_loss(t) for t in targets_of(node)):
        return True
    arguments = node.arguments[1:] if evaluate.foreign_name(node.func) else node.arguments
    is_number = evaluate.foreign_name(node.func) == "torch.tensor" and not node.find(Display)
    return (node.name in torch.REDUCTIONS and not arguments) or is_number


def loss_name(call: Call, frame: Frame | None) -> str | None:
    """The torch loss function or class whose reduced result this call is."""
    function = evaluate.foreign_name(call.func)
    sites = [call]
    if not function:
        made = atoms(evaluate.value_of(call.func, frame), ForeignObject)
        function = made[0].name if made else ""
        sites = [m.site for m in made if isinstance(m.site, Call)]
    name = function.rpartition(".")[2]
    is_loss = function.startswith("torch.") and (name.lower().endswith("loss") or "entropy" in name)
    is_reduced = all(constant(site.argument(None, "reduction")) != "none" for site in sites)
    return name if is_loss and is_reduced else None


def small_view(node: Node, frame: Frame | None) -> Vertex | None:
    """The expression that makes a value a small view of a larger, newly computed tensor."""
    for made, where in producers(node, frame, torch.VIEW_METHODS):
        if isinstance(made, Call) and loss_name(made, where) in torch.LOSSES_THAT_PIN:
            return made, where
        if (
            isinstance(made, Subscript)
            and _picks_little(made.index, where)
            and _is_indexed_as_a_tensor(made, where)
            and getattr(made.value, "name", "") not in torch.COORDINATE_LISTS
        ):
            return made, where
    return None


def _is_indexed_as_a_tensor(part: Subscript, frame: Frame | None) -> bool:
    if isinstance(part.index, Display):  # which no list or dict is
        return bool(atoms(evaluate.value_of(part.value, frame), Tensor))
    return tensors.is_tensor(part.value, frame)


def is_model_output(node: Node, frame: Frame | None) -> bool:
    def step(part: Node, _: Frame | None) -> list[Vertex]:
        return walk.along(
            WITHIN_FUNCTION.predecessors(part), {Kind.VARIABLE, Kind.UNPACKED, Kind.MEMBER}
        )

    made = (n for n, _ in walk.reachable([(node, None)], step) if isinstance(n, Call))
    return any(trainable.is_module(a) for call in made for a in evaluate.value_of(call.func, frame))


def _picks_little(index: Node, frame: Frame | None) -> bool:
    """Whether basic indexing takes one position, or a few, of a dimension other than the batch."""
    parts = index.items if isinstance(index, Display) and index.kind == "tuple" else [index]
    if not parts or not all(isinstance(part, Slice | Constant) for part in parts):
        return False  # indexing by a tensor or a list copies

    def is_little(part: Node) -> bool:
        if isinstance(part, Slice):
            upper = part.upper and known_constant(evaluate.value_of(part.upper, frame))
            lower = constant(part.lower)
            is_head = part.lower is None and isinstance(upper, int) and 0 < upper <= _SMALL_SLICE
            is_tail = part.upper is None and isinstance(lower, int) and -_SMALL_SLICE <= lower < 0
            return is_head or is_tail
        return isinstance(constant(part), int)

    # `x[0]` may only drop a batch of one, or pick from a tuple.
    return any(map(is_little, parts[1:] if isinstance(parts[0], Constant) else parts))


def view_roots(node: Node) -> set[Node]:
    """The bindings of which a value is an alias or a view, or holds one."""
    behind = (source for source, _ in walk.reachable([(node, None)], _viewed))
    return {
        b
        for name in behind
        if isinstance(name, Name) and not name.written
        for b in flow.definitions(name)
    }


def _viewed(node: Node, frame: Frame | None) -> list[Vertex]:
    kinds = {Kind.VARIABLE}
    match node:
        case Call(name=name) if name in torch.ATTACHED_VIEWS or torch.is_in_place(name):
            kinds = {Kind.MEMBER}
        case Attribute(name=name) if name in torch.VIEW_ATTRIBUTES:
            kinds = {Kind.MEMBER}
        case Subscript() | Display():
            kinds = {Kind.UNPACKED, Kind.PACKED}
    return walk.along(WITHIN_FUNCTION.predecessors(node), kinds)
