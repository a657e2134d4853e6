"""Whether an expression is surely a tensor. A finding may guess that; an edit may not."""

from __future__ import annotations

from leaklint.analysis.core import flow
from leaklint.analysis.core.queries import query
from leaklint.analysis.core.values import ForeignObject, Frame, Tensor, Value
from leaklint.analysis.infer import callers, calls, evaluate, parameters, variables
from leaklint.analysis.provenance.producers import Made
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Call,
    Choice,
    Display,
    Function,
    Name,
    Node,
    Operation,
    Pair,
    Parameter,
    Slice,
    Starred,
    Subscript,
    Update,
)
from leaklint.facts.syntax import (
    assigned_value,
    constant,
    method_call_on,
    returned_values,
    writer_of,
    yields,
)
from leaklint.models import torch


@query(unknown=False, on_cycle=True)
def is_surely_tensor(node: Node, frame: Frame | None = None, is_number: bool = False) -> bool:
    """`is_number`: it is used in arithmetic, so it is not the tuple that a model may return."""
    if not _are_tensors(evaluate.value_of(node, frame)):
        return False
    match node:
        case Operation():
            return any(is_surely_tensor(operand, frame, True) for operand in node.operands)
        case Name():
            bindings = flow.definitions(node)
            return _is_shown(node) or all(is_given_a_tensor(b, frame, is_number) for b in bindings)
        case Attribute(name="loss" | "logits" | "data" | "weight" | "T"):
            return True
        case Subscript() if isinstance(node.index, Display | Slice):
            return isinstance(node.index, Display) or is_surely_tensor(node.value, frame)
        case Call() if _is_torchs_own(node, frame):
            return True
    if sources := passed_on(node, frame):
        return all(is_surely_tensor(*source, is_number) for source in sources)
    return is_number or (isinstance(node, Subscript) and is_surely_tensor(node.value, frame))


def passed_on(node: Node, frame: Frame | None) -> list[Made]:
    """The expressions whose value this one merely passes on; none unless all are known."""
    match node:
        case Choice():
            return [(option, frame) for option in node.options]
        case Name():
            return _all_of([given_to(binding, frame) for binding in flow.definitions(node)])
        case Subscript():
            return _entries(node.value, constant(node.index, ...), frame)
        case Call() if not calls.is_unresolved(node):
            entered = [calls.enter(callee, node, frame) for callee in calls.callees(node, frame)]
            return _all_of([_results(inner) if inner else [] for inner in entered])
    return []


def _all_of(groups: list[list[Made]]) -> list[Made]:
    return [made for group in groups for made in group] if all(groups) else []


def _results(frame: Frame) -> list[Made]:
    function = frame.callee.function
    if yields(function) or function.name == "__init__":
        return []
    return [(value, frame) for value in returned_values(function)]


def given_to(binding: Node, frame: Frame | None) -> list[Made]:
    frame = variables.frame_for(binding, frame)
    if isinstance(binding, Parameter):
        return _arguments(binding, frame)
    if source := assigned_value(binding):
        return [(source, frame)]
    targets = binding.parent
    if isinstance(targets, Display) and not targets.find(Starred):
        writer = targets.parent
        if isinstance(writer, Assign) and writer.value:
            return _entries(writer.value, targets.items.index(binding), frame)
    return []


def _arguments(parameter: Parameter, frame: Frame | None) -> list[Made]:
    function = parameter.scope
    assert isinstance(function, Function)
    if frame and frame.call:
        sites = [(frame.callee, frame.call, frame.caller)]
    elif has_unseen_callers(function):
        return []
    else:
        sites = [(site.callee, site.call, None) for site in callers.calls_of(function)]
    given = [(parameters.argument_for(parameter, c, call), outer) for c, call, outer in sites]
    return _all_of([[(argument, outer)] if argument else [] for argument, outer in given])


def has_unseen_callers(function: Function) -> bool:
    return callers.is_public(function) or bool(
        callers.possible_calls_of(function) or callers.handovers(function)
    )


@query(unknown=[])
def _entries(whole: Node, key: object, frame: Frame | None) -> list[Made]:
    """What is written out under a key, wherever the tuple or dict is made."""
    if not isinstance(whole, Display):
        return _all_of([_entries(source, key, inner) for source, inner in passed_on(whole, frame)])
    if whole.kind == "dict":
        pairs = (item for item in whole.items if isinstance(item, Pair))
        return [(pair.value, frame) for pair in pairs if constant(pair.key) == key]
    is_there = isinstance(key, int) and -len(whole.items) <= key < len(whole.items)
    if not isinstance(key, int) or not is_there or whole.find(Starred):
        return []
    return [(whole.items[key], frame)]


def _are_tensors(value: Value) -> bool:
    return bool(value) and all(isinstance(atom, Tensor) for atom in value)


def is_given_a_tensor(binding: Node, frame: Frame | None = None, is_number: bool = False) -> bool:
    if isinstance(binding.parent, Update):
        return is_surely_tensor(binding.parent.value, frame, True)
    if sources := given_to(binding, frame):
        return all(is_surely_tensor(*source, is_number) for source in sources)
    if isinstance(binding, Parameter):
        declared = binding.annotation
        return declared is not None and evaluate.foreign_name(declared) in torch.TENSOR_TYPES
    return is_number


def layers_behind(binding: Node, frame: Frame | None = None, steps: int = 4) -> set[str]:
    """The recurrent layers whose state a variable is, as they return it; none if it may be more."""
    writer, frame = writer_of(binding), variables.frame_for(binding, frame)
    if isinstance(writer, Assign) and isinstance(writer.value, Call):
        layers = evaluate.made_by(writer.value.func, frame)
        is_whole = binding.parent is writer and layers == {"torch.nn.LSTMCell"}
        is_second = isinstance(binding.parent, Display) and binding.parent.items[1:] == [binding]
        if is_whole or (is_second and layers and "torch.nn.LSTMCell" not in layers):
            return layers
    found = [
        layers_behind(earlier, inner, steps - 1) if steps else set()
        for source, inner in given_to(binding, frame)
        for earlier in (flow.definitions(source) if isinstance(source, Name) else [source])
    ]
    return set().union(*found) if all(found) else set()


def _is_shown(name: Name) -> bool:
    """Whether the same value is used as only a tensor can be, whenever this read runs."""
    bindings = flow.definitions(name)
    for read in flow.variable_reads(name):
        block, call = read.statement.parent, method_call_on(read)
        if read.scope is not name.scope or flow.definitions(read) != bindings:
            continue
        is_telling = variables.is_backpropagated(read) or (call and _is_tensors_method(call.name))
        is_optional = any(isinstance(a, Choice) for a in read.ancestors())
        if is_telling and block and block.contains(name) and not is_optional:
            return True
    return False


def _is_tensors_method(name: str) -> bool:
    known = name in torch.DIFFERENTIABLE or name in torch.GRAPH_FREE or name == "item"
    return known and name != "to"  # a batch or a model's record has `to` as well


def _is_torchs_own(call: Call, frame: Frame | None) -> bool:
    """One of torch's operations, or a layer or loss that gives one tensor."""
    if evaluate.foreign_name(call.func).startswith("torch."):
        return True
    if calls.callees(call, frame):
        return False
    if call.receiver and call.name in torch.DIFFERENTIABLE:
        return _is_tensors_method(call.name) or is_surely_tensor(call.receiver, frame)
    layers = evaluate.value_of(call.func, frame)
    return bool(layers) and all(
        isinstance(layer, ForeignObject)
        and layer.name.startswith("torch.nn.")
        and layer.name != torch.MODULE
        and _ends_in_one_tensor(layer)
        for layer in layers
    )


def _ends_in_one_tensor(layer: ForeignObject) -> bool:
    if layer.name != "torch.nn.Sequential":
        return layer.name not in torch.TUPLE_LAYERS
    last = layer.site.arguments[-1:] if isinstance(layer.site, Call) else []
    made = [atom for argument in last for atom in evaluate.value_of(argument)]
    return bool(made) and all(
        isinstance(atom, ForeignObject) and atom.name != torch.MODULE and _ends_in_one_tensor(atom)
        for atom in made
    )
