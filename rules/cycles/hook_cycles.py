"""Hooks through which a tensor's own graph comes to hold the tensor."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.analysis import (
    callers,
    classes,
    evaluate,
    flow,
    handovers,
    holders,
    hooks,
    references,
    releases,
    repetition,
    tensors,
)
from leaklint.analysis.core.stores import Store
from leaklint.analysis.core.values import Callee, Graph, Tensor, atoms
from leaklint.analysis.lifetime.hooks import Registration
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Call,
    Choice,
    Display,
    Function,
    Loop,
    Module,
    Name,
    Node,
    Pair,
)
from leaklint.facts.syntax import returned_values, root_of, writer_of
from leaklint.models import torch


def closing_over_their_tensor(module: Module) -> Iterator[Registration]:
    for found in hooks.registrations(module):
        owner = found.owner
        if not found.is_on_tensor or not isinstance(owner, Name) or found.is_removed:
            continue
        is_held = any(_holds_for_good(binding, found) for binding in flow.definitions(owner))
        if is_held and not _is_parameter(owner):
            yield found


def _holds_for_good(binding: Node, found: Registration) -> bool:
    """A closure holds a variable, so one that is given another value lets the tensor go."""
    reference = references.reference_to(binding, found.hook)
    name = getattr(binding, "name", "")
    is_rebound = any(b.id > found.call.id for b in binding.scope.bindings.get(name, ()))
    is_captured = reference is not None and any(
        read.scope is not binding.scope for read in reference.node.find(Name) if read.name == name
    )
    is_shared = isinstance(binding.scope, Module) or (
        is_rebound and binding.scope is found.call.scope
    )
    return reference is not None and not (is_captured and is_shared)


def _is_parameter(owner: Name) -> bool:
    value = evaluate.value_of(owner)
    if Tensor(Graph.ATTACHED) in value:
        return False
    return (
        Tensor(Graph.LEAF) in value
        or any(
            isinstance(a, Attribute) and a.name in ("grad", "data")
            for read in flow.variable_reads(owner)
            for a in [read.parent]
        )
        or any(isinstance(writer_of(binding), Loop) for binding in flow.definitions(owner))
    )


def through_their_object(module: Module) -> Iterator[tuple[Registration, Store]]:
    """A backward hook that holds `self`, in a class whose forward hook keeps graphs on `self`."""
    seen = set()
    for found in hooks.registrations(module):
        instance = hooks.instance_held(found) if found.call.name in torch.BACKWARD_HOOKS else None
        owner = instance.scope.owner if instance and isinstance(instance.scope, Function) else None
        if owner is None or owner in seen or (found.is_on_tensor and found.is_removed):
            continue
        if found.is_on_tensor and not tensors.graph_in(found.owner):
            continue
        hooked = [
            f for f in classes.methods(owner) if callers.registered_as(f) in torch.FORWARD_HOOKS
        ]
        for store in (s for function in hooked for s in handovers.stores_in(function)):
            is_on_self = classes.class_of_self(root_of(store.holder))
            if (
                is_on_self
                and tensors.graph_in(store.value)
                and not _is_let_go(store)
                and repetition.may_be_built_often(owner)
            ):
                seen.add(owner)
                yield found, store
                break


def _is_let_go(store: Store) -> bool:
    """A reset that comes before another run of the model only makes room for the next graph."""
    target = (
        store.node.targets[0]
        if store.attribute and isinstance(store.node, Assign)
        else store.holder
    )
    holder = holders.holder_of(target)
    return holder is None or any(
        not store.node.contains(release)
        and not callers.registered_as(release.scope)
        and not any(
            c.id > release.id and c.arguments and classes.class_of_self(root_of(c))
            for c in release.scope.find(Call)
        )
        for release in releases.releases(holder.place)
        if isinstance(release.scope, Function)
    )


def uses_of_self(found: Registration) -> list[Node]:
    """The statements of a hook that use the object."""
    reads = (name for function in found.functions for name in function.body.find(Name))
    return list(dict.fromkeys(read.statement for read in reads if classes.class_of_self(read)))


def packing_their_input(module: Module) -> Iterator[tuple[Call, Node]]:
    """Each `saved_tensors_hooks`, with the expression in which its pack hook returns its argument."""
    if "saved_tensors_hooks" not in module.text:
        return
    for call in module.find(Call):
        pack = call.argument(0, "pack_hook")
        if pack is None or not _installs_hooks(call):
            continue
        for callee in atoms(evaluate.value_of(pack), Callee):
            function = callee.function
            given = function.parameters[callee.receiver is not None :][:1]
            results = (n for value in returned_values(function) for n in _parts(value))
            same = next((n for n in results if given and references.is_itself(given[0], n)), None)
            if same and function.module is module:
                yield call, same


def _installs_hooks(call: Call) -> bool:
    owner = (
        call.scope.owner if isinstance(call.scope, Function) and call.name == "__init__" else None
    )
    named = classes.foreign_bases(owner) if owner else [evaluate.foreign_name(call.func)]
    return torch.SAVED_TENSOR_HOOKS in named


def _parts(value: Node) -> list[Node]:
    if isinstance(value, Display | Pair | Choice):
        inner = value.options if isinstance(value, Choice) else value.children()
        return [part for child in inner for part in _parts(child)]
    return [value]
