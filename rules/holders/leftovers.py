"""What a function leaves behind of its caller's model."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint_rules.cycles import ownership

from leaklint.analysis import (
    classes,
    evaluate,
    handovers,
    history,
    holders,
    hooks,
    parameters,
    producers,
    references,
    repetition,
    retention,
    stores,
    trainable,
    undoing,
)
from leaklint.analysis.core.stores import Store
from leaklint.analysis.core.values import Graph, Tensor
from leaklint.analysis.lifetime.holders import Holder, Lifetime
from leaklint.facts.nodes import (
    Comprehension,
    Constant,
    Function,
    Module,
    Name,
    Node,
    Parameter,
)
from leaklint.facts.syntax import assigned_value, entries, root_of


def models_in_globals(module: Module) -> Iterator[tuple[Node, Holder, Parameter]]:
    seen = set()
    for node, target, values in _writes_to_globals(module):
        holder = holders.holder_of(target)
        if holder is None or holder.lifetime is not Lifetime.PROCESS or node.scope in seen:
            continue
        model = next(
            filter(None, (_model_in(part) for value in values for part in _leaves(value))), None
        )
        if model is None or not holder.is_unbounded_container or not repetition.may_run_often(node):
            continue
        if not retention.is_ever_released(holder, ignoring=(target,)):
            seen.add(node.scope)
            yield node, holder, model


def _writes_to_globals(module: Module) -> Iterator[tuple[Node, Node, list[Node]]]:
    for store in stores.additions(module):
        is_fixed = store.key is not None and isinstance(store.key, Constant)
        if (
            isinstance(store.node.scope, Function)
            and not is_fixed
            and not classes.class_of_self(root_of(store.holder))
        ):
            yield store.node, store.holder, [store.value, *filter(None, [store.key])]
    for bindings in module.bindings.values():
        for binding in bindings:
            value = assigned_value(binding)
            if isinstance(binding.scope, Function) and isinstance(value, Comprehension):
                yield binding.statement, binding, [value]


def _leaves(value: Node) -> Iterator[Node]:
    for entry in entries(value):
        yield from _leaves(entry.element) if isinstance(entry, Comprehension) else [entry]


def _model_in(value: Node) -> Parameter | None:
    """The parameter that this name is, or of whose modules or parameters it is one."""
    if not isinstance(value, Name) or classes.class_of_self(value):
        return None
    sources = [s for s in history.local_sources(value) if isinstance(s, Parameter)]
    if not sources or any(references.is_given_self(source) for source in sources):
        return None
    found = evaluate.value_of(value)
    is_model = any(trainable.is_module(atom) or atom == Tensor(Graph.LEAF) for atom in found)
    return sources[0] if is_model and ownership.is_owned(value, sources[0]) else None


def parked_by_hooks(module: Module) -> Iterator[list[Store]]:
    """The tensors that a package's temporary hooks set on their module, and that nothing deletes."""
    removed = [r for r in hooks.registrations(module) if not r.is_on_tensor and r.is_removed]
    if not removed or not repetition.is_library(module) or "remove" not in module.calls:
        return
    parked = []
    for function in dict.fromkeys(
        f for found in removed for f in found.functions if f.module is module
    ):
        hooked = [
            p for p in function.parameters if p is not parameters.receiver_parameter(function)
        ]
        for store in handovers.stores_in(function):
            is_on_module = (
                store.attribute and hooked and references.is_itself(hooked[0], store.holder)
            )
            if (
                is_on_module
                and producers.holds_bulk(store.value, None)
                and not undoing.is_undone(store)
            ):
                parked.append(store)
    if parked:
        yield parked
