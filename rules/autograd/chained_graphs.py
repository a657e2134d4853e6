"""Graphs that pile up as one chain: in a running sum, or in state that is carried along."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.analysis import (
    classes,
    escape,
    evaluate,
    flow,
    grad_mode,
    graph_sizes,
    history,
    holders,
    identity,
    kept_graphs,
    places,
    presumed_graphs,
    releases,
    repetition,
    retention,
    tensors,
    usage,
    usage_evidence,
    variables,
    walk,
)
from leaklint.analysis.autograd.kept_graphs import KeptGraph
from leaklint.analysis.core.queries import once, wants_possible
from leaklint.analysis.core.values import Container, Frame, Graph, Tensor, atoms
from leaklint.analysis.dataflow.edges import Kind
from leaklint.analysis.dataflow.holders import Holder
from leaklint.analysis.dataflow.value_flow import WITHIN_FUNCTION
from leaklint.analysis.dataflow.walk import Vertex
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Function,
    Module,
    Name,
    Node,
    Operation,
    Slice,
    Subscript,
    Target,
    Update,
)
from leaklint.facts.syntax import (
    assigned_value,
    conditions,
    describe,
    loops_around,
    method_call_on,
    same_expression,
)
from leaklint.models import conventions, torch

from ..cycles.write_saves_its_target import write_saves_its_target
from . import gradients, latches, resets, writes
from .writes import Write


def in_sums(module: Module) -> Iterator[KeptGraph]:
    return (kept for kept, is_sum in _chains(module) if is_sum)


def in_state(module: Module) -> Iterator[KeptGraph]:
    return (kept for kept, is_sum in _chains(module) if not is_sum)


@once
def _chains(module: Module) -> list[tuple[KeptGraph, bool]]:
    found = []
    seen: set[object] = {update.node for update in gradients.hand_updates(module)}
    candidates = [*writes.within(module), *writes.through_helpers(module)]
    for presumes in (False, True) if wants_possible() else (False,):
        for write in candidates:
            for turn, holder in kept_graphs.candidate_turns(write.target, write.operands, presumes):
                if write.node in seen or holder.place in seen:
                    continue
                if kept := _chain(write, holder, turn, presumes):
                    seen.update((holder.place, *kept.others))
                    found.append((kept, writes.is_sum(write)))
    for write in candidates if wants_possible() else ():
        if (kept := _fed_by_callers(write)) and seen.isdisjoint((write.node, kept.place)):
            seen.add(kept.place)
            found.append((kept, writes.is_sum(write)))
    # A write that saves its own target is a cycle, which has a rule and a cure of its own.
    cycles = write_saves_its_target.check(module) if found else ()
    explained = {leak.node.statement for leak in cycles if not leak.missing_link}
    return [pair for pair in found if pair[0].node.statement not in explained]


def _fed_by_callers(write: Write) -> KeptGraph | None:
    """A meter's sum, or a buffer, that takes in what its method is given without detaching that."""
    function = write.node.scope
    if (
        not isinstance(function, Function)
        or not function.owner
        or not usage.is_torchs(function.module)
    ):
        return None
    holder = holders.holder_of(write.target)
    if (
        not holder
        or not isinstance(holder.base, Attribute)
        or not classes.class_of_self(holder.base.value)
    ):
        return None
    is_buffer = tensors.is_tensor(holder.base)
    is_meter = function.name in conventions.METER_METHODS
    if not is_meter and not all(isinstance(r, Target) for r in releases.releases(holder.place)):
        return None  # it is reset by name, as a metric's state is
    given = function.parameters[1:] if is_buffer else function.parameters[1:2]
    if not (is_buffer or is_meter) or not given:
        return None
    if grad_mode.at(write.node) is not grad_mode.ON or _is_detached_in_place(holder):
        return None
    sources = [s for value in writes.added_by(write) for s in presumed_graphs.sources(value, None)]
    fed = next((parameter for parameter in given if parameter in sources), None)
    if fed is None or not _links(write, None):
        return None
    link = f"it is not known whether `{function.name}` is given graphs, again and again"
    graph, turn = Tensor(Graph.ATTACHED), Turn(function, is_seen=False)
    return KeptGraph(
        write.node, write.target, graph, turn, writes.added_by(write), holder.place, (), link
    )


def sums_in(function: Function, turn: Turn) -> Iterator[tuple[KeptGraph, Holder]]:
    """Those of a method in another file, as one loop calls it. Its resets are not looked at."""
    for write in writes.within(function):
        holder = holders.holder_of(write.target, turn.frame) if writes.is_sum(write) else None
        if (
            holder
            and isinstance(holder.base, Attribute)
            and (graph := _graph_after(write, turn.frame))
        ):
            yield (
                KeptGraph(
                    write.node, write.target, graph, turn, writes.added_by(write), holder.place
                ),
                holder,
            )


def _chain(write: Write, holder: Holder, turn: Turn, presumes: bool) -> KeptGraph | None:
    if not _stays_one_value(write, holder, turn):
        return None
    graph = _graph_after(write, turn.frame)
    link = graph_sizes.doubt_about_size(graph, turn) if graph else None
    if presumes and not graph and _only_accumulates(write, turn):
        graph, link = presumed_graphs.in_values(writes.added_by(write), turn.frame) or (None, None)
    links = _links(write, turn.frame) if graph else []
    if not graph or not links:
        return None
    carrying = tuple(
        r
        for r in releases.releases(holder.place)
        if r in links or r is write.node or _passes_on(r) or resets.is_other_mode(r, write.node)
    )
    if _is_detached_in_place(holder):
        return None
    if not _grows(write, holder, turn, carrying):
        may_doubt = presumes and (not link or kept_graphs.may_infer(turn))
        doubt = _doubt(write, holder, turn, carrying) if may_doubt else None
        if not doubt:
            return None
        link = link or doubt
    link = (
        link or latches.doubt_about_repeating(write.node, turn) or _doubt_about_slice(write, turn)
    )
    if bool(link) != presumes:
        return None
    others = dict.fromkeys(n.statement for n in links if n.statement is not write.node)
    return KeptGraph(
        write.node,
        write.target,
        graph,
        turn,
        writes.added_by(write),
        holder.place,
        (*others,),
        link,
    )


def _doubt_about_slice(write: Write, turn: Turn) -> str | None:
    """`state = outputs[1:]`, of a list that holds both a loss and detached state."""
    value = write.operands[0] if write.operands else None
    if not isinstance(value, Subscript) or not isinstance(value.index, Slice):
        return None
    lists = tuple(atoms(evaluate.value_of(value.value, turn.frame), Container))
    if any(t.graph is Graph.FREE for t in atoms(tuple(tensors.contents(lists)), Tensor)):
        return (
            f"it is not known whether it takes only the detached parts of `{describe(value.value)}`"
        )
    return None


def _only_accumulates(write: Write, turn: Turn) -> bool:
    """Not `x = model(x)`: much that is unknown is fed back in that way."""
    if writes.is_sum(write) or turn.loop is None:
        return True
    value = write.operands[0] if write.operands else None
    is_joined = isinstance(value, Call) and value.name in torch.JOINS
    return is_joined or (isinstance(value, Operation) and kept_graphs.trains(turn.driver))


def _stays_one_value(write: Write, holder: Holder, turn: Turn) -> bool:
    """Whether each iteration writes the same thing: not another entry, nor a variable of its own."""
    target = write.target
    if isinstance(target, Subscript):
        is_slot = tensors.is_tensor(target.value, turn.frame)
        return is_slot or not identity.changes(target.index, turn, turn.frame)
    if isinstance(target, Name) and holder.is_own_variable:
        return any(b.id < turn.driver.id for b in target.scope.bindings.get(target.name, ()))
    return True


def _graph_after(write: Write, frame: Frame | None) -> Tensor | None:
    if write.target.written and (isinstance(write.node, Update) or not write.is_in_place(frame)):
        value = variables.bound_value(write.target, frame)
    else:
        value = tensors.computed(write.node, write.operands, frame, surely=False)
    found = tensors.most_attached(tensors.contents(value))
    if found.graph is Graph.UNKNOWN and grad_mode.at(write.node, frame) is grad_mode.EITHER:
        return _loss_of_any_phase(write, frame)
    if found.graph is not Graph.ATTACHED or grad_mode.at(write.node, frame) is grad_mode.OFF:
        return None
    return found


def _loss_of_any_phase(write: Write, frame: Frame | None) -> Tensor | None:
    """Under `set_grad_enabled(is_training)`, the mode is on whenever the loss is backpropagated."""
    graphs = filter(None, (tensors.graph_in(value, frame) for value in writes.added_by(write)))
    loss = next((g for g in graphs if g.origin and usage_evidence.is_loss(g.origin)), None)
    if loss is None or loss.origin is None:
        return None
    return loss if set(conditions(write.node)) <= set(conditions(loss.origin)) else None


def _links(write: Write, frame: Frame | None) -> list[Node]:
    """The writes through which the target's old graph gets into its new one."""
    target = write.target
    if write.is_in_place(frame):
        is_extended = not isinstance(target, Subscript) and atoms(
            evaluate.value_of(target, frame), Container
        )
        return [] if is_extended else [target]
    sources = history.graph_sources(write.operands[0], frame)
    if not any(_is_old_value(source, target) for source in sources):
        return []
    written = (
        s for s in sources if isinstance(s, Target) and s.written and s.scope is target.scope
    )
    return [target, *(other for other in written if _is_in_cycle(other, target, frame))]


def _is_in_cycle(other: Node, target: Node, frame: Frame | None) -> bool:
    if isinstance(other, Name):
        return target in history.graph_sources(other, frame)
    return describe(other) == describe(target)


def _is_old_value(source: Node, target: Target) -> bool:
    if isinstance(target, Name):
        return source is target
    if isinstance(target, Subscript):
        if isinstance(source, Call) and source.name == "get" and source.receiver:
            return same_expression(source.receiver, target.value)
        return isinstance(source, Subscript) and same_expression(source.value, target.value)
    if not isinstance(source, Attribute) or source.written or describe(source) != describe(target):
        return False
    if (
        source.scope is target.scope
        and source.id > target.statement.end
        and not loops_around(source)
    ):
        return False  # it is read after the write
    reach = flow.attribute_definitions(source)
    return reach.from_entry or any(binding.id > source.id for binding in reach.bindings)


def _grows(write: Write, holder: Holder, turn: Turn, carrying: tuple[Node, ...]) -> bool:
    if not kept_graphs.is_idle(holder, turn, carrying, writes.added_by(write)):
        return False
    if writes.is_sum(write) or turn.loop is None or kept_graphs.trains(turn.driver):
        return True
    # Without backward passes, state that something further out resets is one sequence's worth.
    outer = [other for other in repetition.turns(write.node) if other.driver is not turn.driver]
    if holder.is_own_variable:
        return all(other.loop and other.path for other in outer)
    return not any(retention.is_released(holder, other, carrying) for other in outer if other.loop)


def _doubt(write: Write, holder: Holder, turn: Turn, carrying: tuple[Node, ...]) -> str | None:
    added = writes.added_by(write)
    if not kept_graphs.is_idle(holder, turn, carrying, added):
        return kept_graphs.doubt_about_idling(holder, turn, carrying, added)
    if any(map(escape.is_backward, repetition.calls_within(turn.driver))):
        return "an outer loop starts it afresh, and it is not known after how many steps"
    return None


def _passes_on(release: Node) -> bool:
    """Whether a write keeps the old graph, as `self.v = self.v - spikes` does, so resets nothing."""
    value = assigned_value(release)
    whole = release.value if isinstance(release, Subscript) else release
    if value is None or tensors.cuts_graph(value) or not writes.mentions(value, whole):
        return False
    if whole is not release and tensors.is_tensor(whole):
        return True  # it is written in place
    return any(
        s is not release and describe(s) == describe(release) for s in history.graph_sources(value)
    )


def _is_detached_in_place(holder: Holder) -> bool:
    """Itself, or its entries."""

    def parts(node: Node, frame: Frame | None) -> list[Vertex]:
        return walk.along(WITHIN_FUNCTION.successors(node), {Kind.UNPACKED, Kind.VARIABLE})

    if "detach_" not in holder.base.module.calls and isinstance(holder.place.owner, Function):
        return False
    reached = walk.reachable([(mention, None) for mention in places.mentions(holder.place)], parts)
    called = (method_call_on(part) for part, _ in reached)
    return any(call and call.name == "detach_" for call in called)
