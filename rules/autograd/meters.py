"""Losses that are given, with their graphs, to a meter whose own file cannot report it.

That is a meter in an installed package, one that only an example uses, or one that is not known.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from leaklint.analysis import calls, identity, kept_graphs, producers, releases, repetition, tensors
from leaklint.analysis.core.queries import current
from leaklint.analysis.core.values import Callee, Tensor
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Call, Module, Name, Node
from leaklint.facts.syntax import describe
from leaklint.models import conventions
from leaklint.rule import Evidence, Leak, Watch, repeated_by
from leaklint.source.project import speaks_for

from . import chained_graphs


def given_graphs(module: Module) -> Iterator[Leak]:
    for call in module.calls_named(*conventions.METER_METHODS):
        figure, meter = call.argument(0), call.receiver
        if not figure or not meter or call.statement is not call or tensors.cuts_graph(figure):
            continue
        turns = repetition.local_turns(call)[:1]
        if not turns or (not tensors.is_tensor(figure) and not _is_named_a_loss(figure)):
            continue
        graph = tensors.graph_in(figure)
        if graph and identity.identity_of(meter, turns[0]) is Identity.SAME:
            yield from _leaks(call, figure, graph, turns[0])


def _is_named_a_loss(figure: Node) -> bool:
    return isinstance(figure, Name) and conventions.is_loss(figure.name)


def _leaks(call: Call, figure: Node, graph: Tensor, turn: Turn) -> Iterator[Leak]:
    assert call.receiver is not None
    leak = Leak(
        call,
        f"`{describe(call.receiver)}` keeps the graph of every step, since it sums "
        f"`{describe(figure)}`, which has one",
        f"give it `{describe(figure)}.item()` or `.detach()`",
        [Evidence(graph.origin, "the graph is built here"), *repeated_by(turn)],
        [Watch("graph", call.receiver)],
        turn.loop,
    )
    callees = calls.callees(call)
    for callee in filter(_cannot_see_the_call, callees):
        inside = Turn(turn.driver, (call,), calls.enter(callee, call, None))
        for kept, holder in chained_graphs.sums_in(callee.function, inside):
            resets = {release.scope.name for release in releases.releases(holder.place)}
            if not any(
                other.name in resets - {call.name} for other in repetition.calls_within(turn.driver)
            ):
                summed = Evidence(kept.node, "it is summed here")
                yield replace(leak, evidence=[summed, *leak.evidence])
                return
    is_unknown = not callees and calls.is_unresolved(call)
    is_figure = _is_named_a_loss(figure) or not producers.holds_bulk(figure, None)
    if is_unknown and is_figure and kept_graphs.trains(turn.driver):
        yield replace(leak, missing_link=f"it is not known what `{describe(call.func)}` does")


def _cannot_see_the_call(callee: Callee) -> bool:
    state, home = current(), callee.function.module
    if home is state.module:
        return False
    is_installed = state.program.is_in_another_package(
        home.path, state.program.project(state.module)
    )
    return is_installed or not speaks_for(str(state.module.path), str(home.path.parent))
