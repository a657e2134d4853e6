"""Containers that forward hooks fill, and that only backward hooks empty."""

from __future__ import annotations

from leaklint.analysis.autograd import escape
from leaklint.analysis.core.stores import Store
from leaklint.analysis.core.values import Unknown
from leaklint.analysis.dataflow.holders import Holder
from leaklint.analysis.infer import callers, classes, evaluate, grad_mode, trainable
from leaklint.analysis.lifetime import hooks, releases, repetition
from leaklint.facts.nodes import Attribute, Call, Function
from leaklint.facts.syntax import functions_around
from leaklint.models import torch


def waits_for_backward(store: Store, holder: Holder) -> bool:
    tests = {"is_grad_enabled", "requires_grad"} & {
        getattr(n, "name", "") for n in store.node.scope.find(Attribute)
    }
    backward = [
        f
        for r in hooks.registrations(store.node.module)
        if r.call.name in torch.BACKWARD_HOOKS
        for f in r.functions
    ]
    return not tests and all(
        any(repetition.runs_in(release, hook) for hook in backward)
        for release in releases.releases(holder.place)
    )


def pairs_its_passes(store: Store) -> bool:
    """Whether the hook's class goes backward itself, and is not seen to run the model without."""
    owner = next((f.owner for f in functions_around(store.node) if f.owner), None)
    calls = owner.find(Call) if owner else []
    passes = filter(_runs_a_kept_model, calls)
    return any(map(escape.is_backward, calls)) and all(map(_is_followed_by_backward, passes))


def _runs_a_kept_model(call: Call) -> bool:
    model = call.receiver if call.name == "forward" else call.func
    return (
        isinstance(model, Attribute)
        and classes.class_of_self(model.value) is not None
        and any(isinstance(a, Unknown) or trainable.is_module(a) for a in evaluate.value_of(model))
    )


def _is_followed_by_backward(call: Call, depth: int = 2) -> bool:
    """In its own function, or else in each caller of that."""
    function = call.scope
    if not isinstance(function, Function) or grad_mode.at(call) is grad_mode.OFF:
        return False
    if any(map(escape.is_backward, repetition.calls_within(function))):
        return True
    sites = callers.calls_of(function) if depth else ()
    return bool(sites) and all(_is_followed_by_backward(site.call, depth - 1) for site in sites)
