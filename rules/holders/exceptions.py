"""Caught exceptions that are collected, and with them the frames of the code that failed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from leaklint.analysis import evaluate, flow, handovers, heavy_objects, repetition, retention
from leaklint.analysis.core.stores import Store
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Attribute, Call, Handler, Module, Node, Try


@dataclass(frozen=True)
class KeptException:
    store: Store
    source: Node
    turn: Turn


def collected(module: Module) -> Iterator[KeptException]:
    for handler in module.find(Handler):
        found = list(_stores(handler))
        if not found or _drops_frames(handler) or not _handles_tensors(handler):
            continue
        for store, source in found:
            for turn, holder in retention.turns_outlived(store.holder):
                if retention.adds_an_entry(store, holder, turn) and not retention.is_released(
                    holder, turn
                ):
                    yield KeptException(store, source, turn)
                    break


def _stores(handler: Handler) -> Iterator[tuple[Store, Node]]:
    carriers: list[Node] = [
        c
        for c in handler.find(Call)
        if c.name in ("exc_info", "exception") and evaluate.foreign_name(c.func).startswith("sys.")
    ]
    # Python unbinds the name as the handler ends.
    for read in filter(handler.contains, flow.uses(handler.target) if handler.target else ()):
        is_traceback = isinstance(read.parent, Attribute) and read.parent.name == "__traceback__"
        carriers.append(read.parent if is_traceback and read.parent else read)
    for carrier in carriers:
        yield from (
            (store, carrier)
            for store in handovers.containers_reached(carrier)
            if store.node.module is handler.module
        )


def _drops_frames(handler: Handler) -> bool:
    return any(
        (a.name == "__traceback__" and a.written) or a.name in ("with_traceback", "clear_frames")
        for a in handler.find(Attribute)
    )


def _handles_tensors(handler: Handler) -> bool:
    assert isinstance(handler.parent, Try)
    used = (
        part
        for call in repetition.calls_within(handler.parent.body)
        for part in (call, *call.children())
    )
    return any(heavy_objects.is_heavy(evaluate.value_of(part)) for part in used)
