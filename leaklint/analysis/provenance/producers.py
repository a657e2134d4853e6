"""Which expression made a tensor, and what that says of its size."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.analysis.core import flow
from leaklint.analysis.core.values import ForeignObject, Frame, Graph, Tensor, atoms, known_constant
from leaklint.analysis.infer import calls, evaluate, parameters, tensors, trainable, variables
from leaklint.analysis.provenance import history
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Choice,
    Constant,
    Display,
    Name,
    Node,
    Operation,
    Pair,
    Parameter,
    Slice,
    Subscript,
)
from leaklint.facts.syntax import (
    assigned_value,
    constant,
    method_call_on,
    returned_values,
    targets_of,
)
from leaklint.models import torch

_MAX_STEPS = 10
#: A slice of no more entries than this is taken to be a small part of its tensor.
_SMALL_SLICE = 32

Made = tuple[Node, Frame | None]


def producers(
    node: Node, frame: Frame | None, through: frozenset[str], steps: int = _MAX_STEPS
) -> Iterator[Made]:
    """The expressions or bindings behind a value, past names, calls, containers and some methods."""
    inner: list[Made] = []
    match node:
        case _ if not steps:
            pass
        case Name():
            inner = [
                (assigned_value(b) or b, frame) for b in flow.definitions(node) if b is not node
            ]
            inner = [] if node.written else inner
        case Parameter() if frame and frame.call and frame.callee.function is node.scope:
            passed = parameters.argument_for(node, frame.callee, frame.call)
            inner = [(passed, frame.caller)] if passed else []
        case Attribute(name="data", value=value) | Pair(value=value):
            inner = [(value, frame)]
        case Display(items=parts) | Choice(options=parts):
            inner = [(part, frame) for part in parts]
        case Call(receiver=Node() as receiver) if node.name in through:
            inner = [(receiver, frame)]
        case Call():
            entered = (calls.enter(callee, node, frame) for callee in calls.callees(node, frame))
            inner = [(r, f) for f in entered if f for r in returned_values(f.callee.function)]
    for source, source_frame in inner:
        yield from producers(source, source_frame, through, steps - 1)
    if not inner:
        yield node, frame


def holds_bulk(node: Node, frame: Frame | None) -> bool:
    """Whether a value holds a tensor that is not known to be a single number."""
    for made, where in producers(node, frame, torch.SHAPE_KEEPERS):
        is_binding = isinstance(made, Parameter) or getattr(made, "written", False)
        value = (variables.bound_value if is_binding else evaluate.value_of)(made, where)
        found = atoms(tuple(tensors.contents(value)), Tensor)
        is_data = any(tensor.graph is not Graph.LEAF for tensor in found) or _is_detached(node)
        if is_data and not _is_scalar(made, where, _MAX_STEPS):
            return True
    return False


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


def _is_scalar(node: Node, frame: Frame | None, steps: int) -> bool:
    if isinstance(node, Operation) and steps:
        made = (
            m
            for o in node.operands
            if tensors.is_tensor(o, frame)
            for m in producers(o, frame, torch.SHAPE_KEEPERS)
        )
        return all(_is_scalar(*source, steps - 1) for source in made)
    if not isinstance(node, Call):
        return getattr(node, "written", False) and variables.is_loss(node)
    if loss_name(node, frame) or any(variables.is_loss(t) for t in targets_of(node)):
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


def small_view(node: Node, frame: Frame | None) -> Made | None:
    """The expression that makes a value a small view of a larger, newly computed tensor."""
    for made, where in producers(node, frame, torch.VIEW_METHODS):
        if isinstance(made, Call) and loss_name(made, where) in torch.LOSSES_THAT_PIN:
            return made, where
        if (
            isinstance(made, Subscript)
            and _picks_little(made.index, where)
            and tensors.is_tensor(made.value, where)
        ):
            return made, where
    return None


def is_model_output(node: Node, frame: Frame | None) -> bool:
    made = (n for n in history.local_sources(node)[:4] if isinstance(n, Call))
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


def view_roots(node: Node, steps: int = _MAX_STEPS) -> set[Node]:
    """The bindings of which a value is an alias or a view, or holds one."""
    inner: list[Node] = []
    found: set[Node] = set()
    match node:
        case Name():
            found = set(flow.definitions(node))
            inner = [source for binding in found if (source := assigned_value(binding))]
        case Call(receiver=Node() as receiver) if node.name in torch.ATTACHED_VIEWS:
            inner = [receiver]
        case Call(receiver=Node() as receiver) if torch.is_in_place(node.name):
            inner = [receiver]
        case Subscript(value=value) | Pair(value=value):
            inner = [value]
        case Attribute(value=value) if node.name in torch.VIEW_ATTRIBUTES:
            inner = [value]
        case Display(items=parts) | Choice(options=parts):
            inner = parts
    return found.union(*(view_roots(part, steps - 1) for part in inner if steps))
