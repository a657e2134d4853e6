"""Graphs that pile up as the entries of a container."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.analysis.autograd import escape, graph_sizes, kept_graphs, presumed_graphs
from leaklint.analysis.autograd.kept_graphs import KeptGraph
from leaklint.analysis.core import flow, stores
from leaklint.analysis.core.queries import once
from leaklint.analysis.core.values import Graph, Tensor
from leaklint.analysis.dataflow import holders, places
from leaklint.analysis.dataflow.holders import Holder, Place
from leaklint.analysis.infer import callers, evaluate, tensors, usage_evidence
from leaklint.analysis.lifetime import identity, repetition, retention
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Call, Comprehension, Function, Module, Name, Node, Subscript, Yield
from leaklint.facts.syntax import Repeater, constant, describe, loops_around
from leaklint.models import python, torch


@once
def in_containers(module: Module) -> list[KeptGraph]:
    found: dict[Place | None, KeptGraph] = {}
    for kept in _added(module, presumes=False):
        found.setdefault(kept.place, kept)
    origins = {kept.graph.origin for kept in found.values()}
    return [*found.values(), *(k for k in _built_at_once(module) if k.graph.origin not in origins)]


@once
def presumed_in_containers(module: Module) -> list[KeptGraph]:
    found = {kept.place: kept for kept in in_containers(module)}
    new = (kept for kept in _added(module, presumes=True) if kept.place not in found)
    listed = (kept for kept in _appended_to_unknowns(module) if kept.place not in found)
    return [kept for kept in (*new, *listed) if found.setdefault(kept.place, kept) is kept]


def _appended_to_unknowns(module: Module) -> Iterator[KeptGraph]:
    """`history.append(loss)` in a training loop, where nothing shows what `history` is."""
    for call in module.calls_named("append"):
        turns = repetition.local_turns(call)[:1]
        store = stores.addition_to(call.receiver) if call.receiver and turns else None
        if not store or tensors.cuts_graph(store.value) or not kept_graphs.trains(turns[0].driver):
            continue
        holder, graph = holders.holder_of(store.holder), tensors.graph_in(store.value)
        if not holder or not graph or not tensors.is_vague(evaluate.value_of(holder.base)):
            continue
        is_same = identity.identity_of(holder.base, turns[0]) is Identity.SAME
        if is_same and kept_graphs.is_idle(holder, turns[0], (), (store.value,)):
            link = f"it is not known whether `{describe(store.holder)}` is a list"
            yield KeptGraph(
                call, store.holder, graph, turns[0], (store.value,), holder.place, (), link
            )


def _added(module: Module, presumes: bool) -> Iterator[KeptGraph]:
    for store in stores.additions(module):
        if tensors.cuts_graph(store.value) or not retention.may_grow(store):
            continue
        added = (store.value,)
        for turn, holder in kept_graphs.candidate_turns(store.holder, [store.value], presumes):
            if not retention.adds_an_entry(store, holder, turn):
                continue
            graph = tensors.graph_in(store.value, turn.frame) or _backpropagated_entry(store)
            link = graph_sizes.doubt_about_size(graph, turn) if graph else None
            if presumes and not graph:
                graph, link = presumed_graphs.in_values(added, turn.frame) or (None, None)
            if not graph or _is_an_episode(holder):
                continue
            is_idle = kept_graphs.is_idle(holder, turn, (), added)
            if presumes and not is_idle and (not link or kept_graphs.may_infer(turn)):
                doubt = kept_graphs.doubt_about_idling(holder, turn, (), added)
                is_idle, link = bool(doubt), link or doubt
            if is_idle and bool(link) == presumes:
                yield KeptGraph(
                    store.node, store.holder, graph, turn, added, holder.place, (), link
                )
                break


def _is_an_episode(holder: Holder) -> bool:
    """Whether a backward pass takes the entries together, and the holder is then started afresh."""
    if retention.is_local_to_its_call(holder.base) or not retention.is_ever_released(holder):
        return False
    return bool(escape.fate_of(places.reads(holder.place)).backward)


def _backpropagated_entry(store: stores.Store) -> Tensor | None:
    """`losses[-1].backward()`."""
    reads = flow.variable_reads(store.holder) if isinstance(store.holder, Name) else []
    last = (
        r.parent
        for r in reads
        if isinstance(r.parent, Subscript) and constant(r.parent.index) == -1
    )
    is_vague = tensors.is_vague(evaluate.value_of(store.value))
    is_loss = is_vague and any(map(usage_evidence.is_backpropagated, last))
    return Tensor(Graph.ATTACHED, store.value) if is_loss else None


def _built_at_once(module: Module) -> Iterator[KeptGraph]:
    """`[model(x) for x in loader]`, or `list(outputs())`, where no backward pass follows."""
    for built, element, loop in (*_comprehensions(module), *_drained_generators(module)):
        if retention.is_in_forward(built) or not any(map(_may_call_model, element.find(Call))):
            continue
        if not kept_graphs.may_be_unneeded(Turn(loop)):
            continue
        if any(map(kept_graphs.runs_a_model, element.find(Call))) and repetition.is_open_ended(
            loop
        ):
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
