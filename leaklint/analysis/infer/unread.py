"""What a call gives whose code is not read, as far as its name and its operands tell."""

from __future__ import annotations

from functools import partial

from leaklint.analysis.core.queries import current
from leaklint.analysis.core.values import (
    NOTHING,
    ForeignObject,
    Frame,
    Graph,
    Instance,
    Tensor,
    Value,
    atoms,
)
from leaklint.analysis.infer import (
    calls,
    classes,
    containers,
    evaluate,
    tensors,
    trainable,
    usage_evidence,
)
from leaklint.facts.nodes import Call, Function
from leaklint.facts.syntax import returned_values
from leaklint.models import conventions, python, torch
from leaklint.source.project import is_installed_file


def result(call: Call, frame: Frame | None) -> Value:
    """Nothing, if they do not."""
    models, given = current().models, call.positional
    if call.receiver and call.name in models.module_wrappers and given:
        if len(given) == 1:
            return evaluate.value_of(given[0], frame)
        return (
            containers.row(call, frame, *(partial(evaluate.value_of, g, frame) for g in given)),
        )
    if _runs_a_submodule(call):
        return trainable.output_of(ForeignObject(torch.MODULE, call), call, frame)
    is_passer = call.receiver and call.name in models.graph_passers and len(given) == 1
    if is_passer or conventions.is_loss(call.name):
        value = tensors.computed(call, call.arguments, frame, surely=False)
        return value if _has_graph(value) else NOTHING
    return NOTHING


def is_described(call: Call, owners: Value) -> bool:
    """A wrapper of an installed library, whose source has too many branches to tell as much."""
    return call.name in current().models.module_wrappers and any(
        is_installed_file(owner.definition.module.path) for owner in atoms(owners, Instance)
    )


def builds_from_settings(call: Call, frame: Frame | None) -> bool:
    """Such a function gives whatever the settings name, which its source does not show."""
    return call.name in python.BUILDERS_FROM_SETTINGS and any(
        is_installed_file(callee.function.module.path) for callee in calls.callees(call, frame)
    )


def _runs_a_submodule(call: Call) -> bool:
    """`self.net(x)` in a module, whatever built that."""
    owner = classes.class_of_self(call.receiver) if call.receiver else None
    if not owner or not conventions.is_model(call.name) or not classes.is_module(owner):
        return False
    return bool(classes.attribute_writes(owner, call.name)) and not calls.callees(call)


def passed_on(call: Call, frame: Frame | None) -> Value:
    """A loss that goes through a library's function, as through an all-reduce, is still one."""
    name = evaluate.foreign_name(call.func).rpartition(".")[2] or call.name
    if conventions.converts(name) or name[:1].isupper() or call.statement is call:
        return NOTHING
    functions = call.find(Function)
    if any(map(tensors.cuts_graph, (r for f in functions for r in returned_values(f)))):
        return NOTHING
    data = [argument for argument in call.positional if argument not in functions]
    value = evaluate.value_of(data[0], frame) if len(data) == 1 else NOTHING
    is_loss = any(t.origin and usage_evidence.is_loss(t.origin) for t in atoms(value, Tensor))
    return tensors.computed(call, data, frame) if is_loss and _has_graph(value) else NOTHING


def is_guessed(call: Call, frame: Frame | None) -> bool:
    """Whether only one of these says that it gives a tensor."""
    if calls.callees(call, frame) or any(
        map(trainable.is_module, evaluate.value_of(call.func, frame))
    ):
        return False
    return bool(
        result(call, frame) or (evaluate.foreign_name(call.func) and passed_on(call, frame))
    )


def _has_graph(value: Value) -> bool:
    return Tensor(Graph.ATTACHED) in value
