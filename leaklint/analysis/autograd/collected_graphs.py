"""Graphs that pile up as the entries of a container."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.analysis.autograd import kept_graphs
from leaklint.analysis.autograd.kept_graphs import KeptGraph
from leaklint.analysis.core import stores
from leaklint.analysis.core.queries import once
from leaklint.analysis.dataflow.holders import Place
from leaklint.analysis.infer import callers, calls, evaluate, tensors, trainable
from leaklint.analysis.lifetime import repetition, retention
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Call, Comprehension, Function, Module, Node, Yield
from leaklint.facts.syntax import Repeater, loops_around
from leaklint.models import python, torch


@once
def in_containers(module: Module) -> list[KeptGraph]:
    found: dict[Place, KeptGraph] = {}
    for store in stores.additions(module):
        if tensors.cuts_graph(store.value) or not retention.may_grow(store):
            continue
        for turn, holder in kept_graphs.candidate_turns(store.holder, [store.value]):
            if holder.place in found or not retention.adds_an_entry(store, holder, turn):
                continue
            graph = tensors.graph_in(store.value, turn.frame)
            if graph and kept_graphs.is_idle(holder, turn):
                found[holder.place] = KeptGraph(
                    store.node, store.holder, graph, turn, (store.value,), holder.place
                )
    origins = {kept.graph.origin for kept in found.values()}
    return [*found.values(), *(k for k in _built_at_once(module) if k.graph.origin not in origins)]


def _built_at_once(module: Module) -> Iterator[KeptGraph]:
    """`[model(x) for x in loader]`, or `list(outputs())`, where no backward pass follows."""
    for built, element, loop in (*_comprehensions(module), *_drained_generators(module)):
        if retention.is_in_forward(built) or not any(map(_may_call_model, element.find(Call))):
            continue
        if not kept_graphs.may_be_unneeded(Turn(loop)):
            continue
        if any(map(_calls_model, element.find(Call))) and repetition.is_open_ended(loop):
            graph = tensors.graph_in(element)
            if graph and kept_graphs.is_unneeded((built,), loop):
                yield KeptGraph(built, element, graph, Turn(loop), (element,))


def _comprehensions(module: Module) -> Iterator[tuple[Node, Node, Repeater]]:
    for built in module.find(Comprehension):
        entry = built.element.children()[-1] if built.kind == "dict" else built.element
        if built.kind != "generator" or _is_collector(built.parent):
            yield built, entry, built


def _drained_generators(module: Module) -> Iterator[tuple[Node, Node, Repeater]]:
    for point in module.find(Yield):
        loops, function = loops_around(point), point.scope
        if not (loops and point.value and isinstance(function, Function)):
            continue
        for call in module.calls.get(function.name, ()):
            is_drained = call.parent is not None and _is_collector(call.parent)
            if (
                call.parent
                and is_drained
                and any(s.call is call for s in callers.calls_of(function))
            ):
                yield call.parent, point.value, loops[0]


def _is_collector(node: Node | None) -> bool:
    return isinstance(node, Call) and not node.receiver and node.name in python.COLLECTORS


def _may_call_model(call: Call) -> bool:
    return call.name not in torch.DIFFERENTIABLE and not evaluate.foreign_name(call.func)


def _calls_model(call: Call) -> bool:
    if not _may_call_model(call):
        return False
    return bool(calls.callees(call)) or any(map(trainable.is_module, evaluate.value_of(call.func)))
