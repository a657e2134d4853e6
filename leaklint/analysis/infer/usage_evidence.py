"""What the uses of a variable give away about its value, whatever built it."""

from __future__ import annotations

from collections.abc import Sequence

from leaklint.analysis.core import flow
from leaklint.analysis.core.queries import current, once_per_module
from leaklint.analysis.core.values import (
    NOTHING,
    ForeignObject,
    Graph,
    Instance,
    Tensor,
    Unknown,
    Value,
    atoms,
    has_any,
)
from leaklint.analysis.infer import evaluate, loss_terms, tensors, trainable, variables
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Clause,
    Loop,
    Module,
    Name,
    Node,
    Operation,
)
from leaklint.facts.syntax import (
    assigned_value,
    call_of,
    constant,
    method_call_on,
)
from leaklint.models import torch


def refined(binding: Node, value: Value) -> Value:
    """Sharpen a value by what is done with it: only a tensor with a graph has `backward()`."""
    if not has_any(value, Unknown, Tensor):
        return value
    vague = all(isinstance(atom, Unknown) for atom in value)
    kind = value
    for read in _telling_uses(binding):
        if shown := _shown_by(read, binding, vague):
            if any(tensor.graph is not Graph.UNKNOWN for tensor in atoms(shown, Tensor)):
                return shown
            kind = shown
    is_built = not has_any(value, Tensor)
    if is_built and not any(map(trainable.is_module, value)) and _is_used_as_a_module(binding):
        return (ForeignObject(torch.MODULE, binding),)
    return (loss_terms.shown_of(binding) if tensors.is_vague(value) else NOTHING) or kind


@once_per_module
def _is_used_as_a_module(binding: Node) -> bool:
    return shows_a_module(flow.variable_reads(binding))


def shows_a_module(mentions: Sequence[Node]) -> bool:
    methods = {call.name for call in map(method_call_on, mentions) if call}
    is_called = any(map(call_of, mentions))
    if is_called and methods & (torch.COMMON_MODULE_METHODS | torch.TELLTALE_MODULE_METHODS):
        return True
    is_attribute = any(isinstance(mention, Attribute) for mention in mentions)
    return is_attribute and bool(methods & torch.TELLTALE_MODULE_METHODS)


def is_presumed(tensor: Tensor) -> bool:
    """Whether it may rest on being a term of a loss, which a plain number can be too."""
    origin = tensor.origin
    return tensor.graph is Graph.ATTACHED and isinstance(origin, Name) and not is_loss(origin)


def _telling_uses(binding: Node) -> list[Name]:
    reads = flow.variable_reads(binding)
    if not reads:
        return []
    return _telling_by_binding(reads[0], current().models.backward_methods).get(binding, [])


@once_per_module
def _telling_by_binding(
    first_read: Name, backward_methods: frozenset[str]
) -> dict[Node, list[Name]]:
    found: dict[Node, list[Name]] = {}
    for read in _telling(first_read, backward_methods):
        for binding in flow.definitions(read):
            found.setdefault(binding, []).append(read)
    return found


def _telling(first_read: Name, backward_methods: frozenset[str]) -> list[Name]:
    """A variable's reads that, by their syntax alone, may show what it is."""
    names = torch.TELLTALE_MODULE_METHODS | torch.TELLTALE_METHODS | torch.GRAD_SETTERS
    return [
        read
        for read in flow.variable_reads(first_read)
        if (isinstance(read.parent, Attribute) and read.parent.name in names)
        or any(isinstance(c, Call) and c.name in backward_methods for c in read.ancestors())
    ]


def _shown_by(read: Name, binding: Node, vague: bool) -> Value:
    if is_backpropagated(read):
        return (Tensor(Graph.ATTACHED, binding),)
    attribute, call = read.parent, method_call_on(read)
    if not isinstance(attribute, Attribute):
        return NOTHING
    if attribute.name == "requires_grad" and constant(assigned_value(attribute)) is True:
        return NOTHING if _is_looped(binding) else (Tensor(Graph.LEAF, binding),)
    if call is None:
        return NOTHING
    if call.name == "detach_":
        return (Tensor(Graph.FREE, binding),)
    if call.name == "requires_grad_" and not vague and not _is_looped(binding):
        wanted = constant(call.argument(0, "requires_grad"), not call.arguments)
        return (Tensor(Graph.LEAF, binding),) if wanted is True else NOTHING
    if vague and call.name in torch.TELLTALE_MODULE_METHODS:
        return (ForeignObject(torch.MODULE, binding),)
    if vague and call.name in torch.TELLTALE_METHODS and call.statement is not call:
        return (Tensor(Graph.UNKNOWN, binding),)
    return NOTHING


def is_loss(binding: Node) -> bool:
    """Whether `backward()` is called on a variable."""
    return isinstance(binding, Name) and any(map(is_backpropagated, _telling_uses(binding)))


def _is_looped(binding: Node) -> bool:
    return isinstance(binding.parent, Loop | Clause)


def is_backpropagated(read: Node) -> bool:
    """`x.backward()`, `(x / n).backward()`, `scaler.scale(x).backward()`, `engine.backward(x)`."""
    parent = read.parent
    if isinstance(parent, Operation) and parent.operator in "*/" and parent.operands[0] is read:
        return is_backpropagated(parent)
    if isinstance(parent, Call) and parent.argument(0) is read:
        if parent.name in current().models.backward_methods:
            return parent.statement is parent and not _is_tensor_backward(parent)
        return parent.name in current().models.graph_passers and is_backpropagated(parent)
    call = method_call_on(read)
    if call and call.name in ("mean", "sum"):
        return is_backpropagated(call)
    return call is not None and call.name == "backward" and not call.positional


def _is_tensor_backward(call: Call) -> bool:
    """Whether the argument of `a.backward(b)` is a gradient, rather than the loss."""
    receiver = call.receiver
    return (
        isinstance(receiver, Name) and not variables.is_static(receiver) and _is_computed(receiver)
    )


def _is_computed(name: Name) -> bool:
    return any(
        isinstance(binding, Name) and not isinstance(binding.scope, Module)
        for binding in flow.definitions(name)
    ) and not atoms(evaluate.value_of(name), Instance)
