"""Backward passes that leave a graph in `.grad`."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.analysis.core.values import known_constant
from leaklint.analysis.infer import callers, evaluate, trainable
from leaklint.analysis.lifetime import repetition
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Call, Function, Module, Node
from leaklint.facts.syntax import assigned_value, constant
from leaklint.models import torch


def unreset_backwards(module: Module) -> Iterator[tuple[Call, Turn | None]]:
    for call in module.calls_named(*torch.BACKWARD_METHODS):
        flag = call.argument(None, "create_graph")
        if flag is None or known_constant(evaluate.value_of(flag)) is not True:
            continue
        resets = grad_resets(module)
        if is_followed_by(call, resets):
            continue
        turns = repetition.turns(call)
        for turn in turns:
            is_reset = any(repetition.runs_in(reset, turn.driver) for reset in resets)
            if not is_reset or _builds_a_model(turn):
                yield call, turn
                break
        else:
            if not turns and not resets and repetition.may_run_often(call):
                yield call, None


def grad_resets(module: Module) -> list[Node]:
    cleared = (
        a for a in module.attributes.get("grad", ()) if constant(assigned_value(a), ...) is None
    )
    return [*module.calls_named("zero_grad"), *cleared]


def is_followed_by(node: Node, resets: list[Node], depth: int = 2) -> bool:
    """Whether one of them runs after it: in its own function, or in every caller."""
    later = [call for call in node.scope.find(Call) if call.id > node.id]
    for reset in resets:
        if reset.scope is node.scope:
            if reset.id > node.id:
                return True
        elif any(call.name == reset.scope.name for call in later):
            return True
    sites = callers.calls_of(node.scope) if depth and isinstance(node.scope, Function) else ()
    return bool(sites) and all(is_followed_by(site.call, resets, depth - 1) for site in sites)


def _builds_a_model(turn: Turn) -> bool:
    return any(
        call.name == "deepcopy" or call.name[:1].isupper()
        for call in repetition.calls_within(turn.driver)
        if not call.name.endswith("Loss") and any(map(trainable.is_module, evaluate.value_of(call)))
    )
