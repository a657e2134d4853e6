"""Words the findings of the three rules about graphs that are kept."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from leaklint.analysis import kept_graphs
from leaklint.analysis.autograd.kept_graphs import KeptGraph
from leaklint.analysis.core.values import Graph
from leaklint.facts.nodes import Module, Node
from leaklint.facts.syntax import describe
from leaklint.findings import Fix
from leaklint.fix import detach
from leaklint.rule import Evidence, Exposure, Leak, Watch, repeated_by

from ..cycles.write_saves_its_target import write_saves_its_target
from . import gradients

#: For each kind of write: the message, and the help for a loop that trains and for another.
_WORDING = {
    "entry": (
        "{holder} keeps {what} of every step, since its entries have graphs",
        "store `.item()` or `.detach()` of {added}",
        "run this under `torch.no_grad()`, or detach {added}",
    ),
    "sum": (
        "{holder} keeps {what} of every step, since what is added to it has a graph",
        "sum `.item()` or `.detach()` of {added}",
        "run this under `torch.no_grad()`, or detach {added}",
    ),
    "state": (
        "{holder} is carried from step to step with its graph, so it keeps the graphs of all earlier steps",
        "detach or reset {holder} between steps, or update it under `torch.no_grad()`",
        "detach or reset {holder} between steps, or update it under `torch.no_grad()`",
    ),
}


def leaks(module: Module, kind: str, repair: Callable[[KeptGraph], Fix | None]) -> Iterator[Leak]:
    found = [kept for kept in kept_graphs.in_module(module) if kept.write.kind == kind]
    explained = _explained_otherwise(module) if found and kind != "entry" else ()
    return (_leak(kept, repair) for kept in found if kept.node.statement not in explained)


def _explained_otherwise(module: Module) -> set[Node]:
    """A step of descent, and a write that saves its own target, have rules and cures of their own."""
    cycles = (leak.node for leak in write_saves_its_target.check(module) if not leak.missing_link)
    return {node.statement for node in (*cycles, *(u.node for u in gradients.hand_updates(module)))}


def _leak(kept: KeptGraph, repair: Callable[[KeptGraph], Fix | None]) -> Leak:
    write, is_collection = kept.write, kept.write.kind == "entry" and not kept.place
    message, in_training, otherwise = _WORDING[write.kind]
    words = {
        "holder": "this collection" if is_collection else f"`{describe(kept.target)}`",
        "added": detach.listed(kept.added),
        # A backward pass frees the activations, and leaves the nodes.
        "what": "the graph" if kept.is_training else "the graph and activations",
    }
    is_handed_on = kept.node is not write.node
    advice = (in_training if kept.is_training else otherwise).format(**words)
    if is_handed_on and kept.is_training:
        advice = f"pass `.item()` or `.detach()` of {words['added']}"
    workaround = "detach what you pass in, or call it under `torch.no_grad()`"
    if write.kind == "state":
        workaround = f"detach `{kept.place and kept.place.label}` between steps"
    return Leak(
        kept.node,
        message.format(**words),
        advice,
        [
            Evidence(write.node, "it is kept here"),
            Evidence(kept.graph.origin, "the graph is built here"),
            *repeated_by(kept.turn),
        ],
        [Watch("values" if is_collection else "graph", kept.target)],
        kept.turn.loop,
        Exposure("call", workaround, kept.place, needs_grad=True),
        repair=partial(repair, kept) if kept.graph.graph > Graph.UNKNOWN else None,
        severity=kept.severity,
        missing_link=kept.missing_link,
        stored_at=write.node if is_handed_on else None,
    )
