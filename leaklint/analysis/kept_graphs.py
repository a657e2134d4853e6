"""Autograd graphs that outlive their turn: in a container, in a running sum, or in carried state."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from leaklint.analysis import (
    callers,
    calls,
    evaluate,
    fate,
    flow,
    grad_mode,
    gradients,
    history,
    identity,
    releases,
    repetition,
    retention,
    stores,
    tensors,
    trainable,
    variables,
)
from leaklint.analysis.holders import Holder, Place
from leaklint.analysis.repetition import Turn
from leaklint.analysis.session import query
from leaklint.analysis.values import Container, Frame, Graph, Tensor, atoms
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Call,
    Comprehension,
    Function,
    Module,
    Name,
    Node,
    Operation,
    Subscript,
    Target,
    Update,
    Yield,
)
from leaklint.facts.syntax import (
    Repeater,
    assigned_value,
    describe,
    is_read,
    loops_around,
    method_call_on,
    same_expression,
    writer_of,
)
from leaklint.frameworks import python, torch


@dataclass(frozen=True)
class KeptGraph:
    kind: Literal["container", "sum", "state"]
    node: Node
    #: The container, or what is updated; for a collection with no name, one of its entries.
    target: Node
    graph: Tensor
    turn: Turn
    place: Place | None = None
    #: Other statements that belong to the same leak.
    others: tuple[Node, ...] = ()

    @property
    def is_training(self) -> bool:
        """Whether each turn has a backward pass of its own."""
        return _trains(self.turn)

    @property
    def what(self) -> str:
        return "the graph" if self.is_training else "the graph and activations"


def in_containers(module: Module) -> list[KeptGraph]:
    found: dict[Place, KeptGraph] = {}
    for store in stores.additions(module):
        if not retention.may_outlive(store.holder) or tensors.cuts_graph(store.value):
            continue
        for turn, holder in (
            retention.turns_outlived(store.holder) if tensors.graph_in(store.value) else ()
        ):
            graph = tensors.graph_in(store.value, turn.frame) if holder.place not in found else None
            if (
                graph
                and retention.adds_an_entry(store, holder, turn)
                and _is_idle(holder, turn, ())
            ):
                found[holder.place] = KeptGraph(
                    "container", store.node, store.holder, graph, turn, holder.place
                )
    origins = {kept.graph.origin for kept in found.values()}
    return [*found.values(), *(k for k in _built_at_once(module) if k.graph.origin not in origins)]


def _built_at_once(module: Module) -> Iterator[KeptGraph]:
    """`[model(x) for x in loader]`, or `list(outputs())`, where no backward pass follows."""
    for built, element, loop in _collections(module):
        if retention.is_in_forward(built) or not any(map(_calls_model, element.find(Call))):
            continue
        graph = tensors.graph_in(element) if repetition.is_open_ended(loop) else None
        if graph and _is_unneeded(fate.fate_of([built]), Turn(loop)):
            yield KeptGraph("container", built, element, graph, Turn(loop))


def _collections(module: Module) -> Iterator[tuple[Node, Node, Repeater]]:
    """Each expression that collects a loop's values, with one such value and the loop."""
    for built in module.find(Comprehension):
        if built.kind != "generator" or _is_collector(built.parent):
            yield (
                built,
                built.element.children()[-1] if built.kind == "dict" else built.element,
                built,
            )
    for point in module.find(Yield):
        loops, function = loops_around(point), point.scope
        if loops and point.value and isinstance(function, Function) and point.value.find(Call):
            collectors = (site.call.parent for site in callers.calls_of(function))
            for call in filter(_is_collector, collectors):
                yield from [(call, point.value, loops[0])] if call and call.module is module else []


def _is_collector(node: Node | None) -> bool:
    return isinstance(node, Call) and not node.receiver and node.name in python.COLLECTORS


def _calls_model(call: Call) -> bool:
    if evaluate.foreign_name(call.func) or call.name in torch.DIFFERENTIABLE:
        return False
    return bool(calls.callees(call)) or any(map(trainable.is_module, evaluate.value_of(call.func)))


def in_sums(module: Module) -> Iterator[KeptGraph]:
    return (found for found in _chains(module) if found.kind == "sum")


def in_state(module: Module) -> Iterator[KeptGraph]:
    return (found for found in _chains(module) if found.kind == "state")


def _chains(module: Module) -> list[KeptGraph]:
    found: list[KeptGraph] = []
    seen: set[object] = {update.node for update in gradients.hand_updates(module)}
    for node, target in _updates(module):
        if node in seen or getattr(target, "name", "") in ("grad", "data"):
            continue
        for turn, holder in (
            retention.turns_outlived(target) if _graph_after(node, target, None) else ()
        ):
            graph = _graph_after(node, target, turn)
            links = _links(node, target, turn) if graph and holder.place not in seen else None
            if graph and links is not None and _grows(node, target, holder, turn, links):
                kind: Literal["sum", "state"] = "sum" if _is_sum(node, target) else "state"
                others = tuple(
                    dict.fromkeys(link.statement for link in links if link.statement is not node)
                )
                seen.update((holder.place, *others))
                found.append(KeptGraph(kind, node, target, graph, turn, holder.place, others))
    return found


def _updates(module: Module) -> Iterator[tuple[Node, Node]]:
    """The writes whose result may be read by the same write on a later turn."""
    for node in module.nodes:
        if isinstance(node, Call):
            if (
                node.name in torch.ACCUMULATORS
                and node.statement is node
                and (target := _in_place_target(node))
            ):
                yield node, target
        elif isinstance(node, Target) and node.written and retention.may_outlive(node):
            writer = writer_of(node)
            if not isinstance(writer, Assign | Update) or stores.is_bulk_addition(node):
                continue
            if isinstance(writer, Update) or _is_read_earlier(node):
                yield writer, node


def _in_place_target(call: Call) -> Node | None:
    target = call.receiver
    while isinstance(target, Call) and torch.is_in_place(target.name):
        target = target.receiver
    return target if isinstance(target, Target) and retention.may_outlive(target) else None


def _is_read_earlier(target: Target) -> bool:
    if isinstance(target, Name):
        is_shared = target.module.owners[target] is not target.scope
        return is_shared or any(read.id < target.id for read in flow.uses(target))
    if isinstance(target, Subscript):
        return True  # a tensor keeps the graph of whatever was written into it
    reads = target.module.attributes[target.name]
    return target.scope.name not in python.CONSTRUCTORS and any(map(is_read, reads))


def _graph_after(node: Node, target: Node, turn: Turn | None) -> Tensor | None:
    frame = turn.frame if turn else None
    if isinstance(node, Call) or (isinstance(target, Subscript) and not isinstance(node, Update)):
        steps = (
            [c for c in node.find(Call) if c.name in torch.ACCUMULATORS]
            if isinstance(node, Call)
            else []
        )
        operands = [o for c in steps for o in tensors.operands_of(c)] or [
            assigned_value(target) or target
        ]
        if tensors.cuts_graph(operands[0]):
            return None
        is_copied = isinstance(node, Call) or _is_tensor_slot(target, frame)
        value = (
            tensors.computed(node, operands, frame, surely=False)
            if is_copied
            else evaluate.value_of(operands[0], frame)
        )
    else:
        value = variables.bound_value(target, frame)
    found = tensors.most_attached(tensors.contents(value))
    is_recorded = found.graph is Graph.ATTACHED and grad_mode.at(node, frame) is not grad_mode.OFF
    return found if is_recorded else None


def _is_tensor_slot(target: Node, frame: Frame | None) -> bool:
    return isinstance(target, Subscript) and tensors.is_tensor(target.value, frame)


def _links(node: Node, target: Node, turn: Turn) -> list[Node] | None:
    """The writes through which the target's old graph gets into its new one; None if it does not."""
    if isinstance(node, Update | Call) or _is_tensor_slot(target, turn.frame):
        if atoms(evaluate.value_of(target, turn.frame), Container) and not isinstance(
            target, Subscript
        ):
            return None
        return [target]
    assert isinstance(node, Assign) and node.value is not None
    sources = history.graph_sources(node.value, turn.frame)
    if isinstance(target, Name):
        is_carried = target in sources
    else:
        is_carried = any(_reads_old_value(source, target) for source in sources)
    same = [s for s in sources if isinstance(s, Target) and s.written and s.scope is target.scope]
    in_cycle = [
        s for s in same if not isinstance(s, Name) or target in history.graph_sources(s, turn.frame)
    ]
    return (
        [target, *(s for s in in_cycle if isinstance(s, Name) or describe(s) == describe(target))]
        if is_carried
        else None
    )


def _reads_old_value(source: Node, target: Node) -> bool:
    if isinstance(target, Subscript):
        is_lookup = (
            isinstance(source, Call) and source.name == "get" and source.receiver is not None
        )
        read = (
            source.receiver
            if isinstance(source, Call) and is_lookup
            else getattr(source, "value", None)
        )
        return (
            isinstance(source, Subscript | Call)
            and read is not None
            and same_expression(read, target.value)
        )
    if not isinstance(source, Attribute) or describe(source) != describe(target) or source.written:
        return False
    reach = flow.attribute_definitions(source)
    return reach.from_entry or any(binding.id > source.id for binding in reach.bindings)


def _grows(node: Node, target: Node, holder: Holder, turn: Turn, links: list[Node]) -> bool:
    if isinstance(target, Subscript) and not _is_tensor_slot(target, turn.frame):
        if identity.changes(target.index, turn, turn.frame):
            return False  # another entry each time
    elif (
        isinstance(target, Name)
        and holder.is_own_variable
        and not _comes_from_outside(target, turn)
    ):
        return False
    carrying = tuple(
        r for r in releases.releases(holder.place) if r in links or _passes_on(r, holder)
    )
    if _is_detached_in_place(holder) or not _is_idle(holder, turn, carrying):
        return False
    if _is_sum(node, target) or _trains(turn) or turn.loop is None:
        return True
    # Without backward passes, state that an outer loop resets is one sequence's worth.
    outer = [
        other for other in repetition.turns(node) if other.loop and other.loop is not turn.loop
    ]
    if holder.is_own_variable:
        return not any(not other.path for other in outer) and not _is_part_of_a_model(node)
    return not any(retention.is_released(holder, other, carrying) for other in outer)


def _comes_from_outside(target: Name, turn: Turn) -> bool:
    """Whether the variable is set before the loop, and not by the loop itself."""
    bindings = target.scope.bindings.get(target.name, [])
    return any(binding.id < turn.driver.id for binding in bindings)


def _is_part_of_a_model(node: Node) -> bool:
    return any(turn.loop is None for turn in repetition.turns(node))


def _passes_on(release: Node, holder: Holder) -> bool:
    """Whether a write keeps the old graph, as `self.v = self.v - spikes` does, so resets nothing."""
    value = assigned_value(release)
    if value is None or tensors.cuts_graph(value):
        return False
    sources = history.graph_sources(value)
    return any(
        s is not release and isinstance(s, Target) and describe(s) == describe(release)
        for s in sources
    )


def _is_detached_in_place(holder: Holder) -> bool:
    called = (method_call_on(mention) for mention in releases.mentions(holder.place))
    return any(call and call.name == "detach_" for call in called)


def _is_sum(node: Node, target: Node) -> bool:
    if isinstance(node, Update):
        return node.operator in "+-" and not _mentions(node.value, target)
    if isinstance(node, Call):
        return node.name == "add_" and node.receiver is target
    value = assigned_value(target)
    if not isinstance(value, Operation) or value.operator != "+" or len(value.operands) != 2:
        return False
    old = target.value if isinstance(target, Subscript) else target
    is_old = [
        not isinstance(o, Operation) and describe(o).startswith(describe(old))
        for o in value.operands
    ]
    return sum(is_old) == 1 and not _mentions(value.operands[is_old.index(False)], target)


def _mentions(value: Node, target: Node) -> bool:
    return any(same_expression(node, target) for node in value.find(type(target)))


def _is_idle(holder: Holder, turn: Turn, ignoring: tuple[Node, ...]) -> bool:
    """Whether the holder is never reset between turns, and no later backward pass needs it."""
    if retention.is_released(holder, turn, ignoring):
        return False
    if turn.loop is None:
        return True
    reads = [m for m in releases.mentions(holder.place) if isinstance(m, Target) and is_read(m)]
    outcome = fate.fate_of(reads)
    outcome.escapes |= isinstance(holder.base, Name) and holder.is_parameter
    return _is_unneeded(outcome, turn)


def _is_unneeded(outcome: fate.Fate, turn: Turn) -> bool:
    if outcome.backward:
        # Each turn's own backward pass does not need the turns before it.
        is_own = all(repetition.runs_in(call, turn.driver) for call in outcome.backward)
        return is_own and (_trains(turn) or not outcome.escapes)
    return not outcome.escapes or _trains(turn) or _evaluates(turn)


@query(unknown=False)
def _trains(turn: Turn) -> bool:
    if isinstance(turn.driver, Function):
        return turn.driver.name in torch.LOSS_METHODS
    return any(
        call.name in ("backward", "manual_backward") and "create_graph" not in call.keywords
        for call in repetition.calls_within(turn.driver)
    )


def _evaluates(turn: Turn) -> bool:
    """Whether its function has put a model in evaluation mode."""
    driver = turn.driver
    switches = driver.module.calls.get("eval", ())
    return any(c.scope is driver.scope and c.id < driver.id and c.receiver for c in switches)


def is_reported(store: stores.Store) -> bool:
    return any(kept.node is store.node for kept in in_containers(store.node.module))
