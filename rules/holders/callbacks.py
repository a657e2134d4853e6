"""Callbacks that the interpreter keeps until the process ends."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint_rules.cycles import ownership

from leaklint.analysis import callers, classes, evaluate, flow, references, repetition
from leaklint.facts.nodes import Call, Function, Name, Node
from leaklint.facts.syntax import loops_around, method_call_on, targets_of
from leaklint.models import python


def lasting_callbacks(instance: Node) -> Iterator[tuple[Call, Node]]:
    """Each registration, with the argument through which it holds the instance."""
    for call in instance.scope.find(Call):
        registry = evaluate.foreign_name(call.func)
        if registry not in python.CALLBACK_REGISTRIES:
            continue
        arguments = call.arguments if registry == "atexit.register" else call.arguments[1:]
        held = next((a for a in arguments if references.reference_to(instance, a)), None)
        if held is None or _is_undone(call, registry, instance):
            continue
        if registry == "weakref.finalize" and not ownership.is_owned(call.arguments[0], instance):
            continue  # it ends with the other object
        if registry != "signal.signal" or _keeps_previous_handler(call):
            yield call, held


def is_called_last(method: Function) -> bool:
    """Whether the project calls it, and each time as the last call on that object."""
    sites = [site.call for site in callers.calls_of(method)]
    for call in sites:
        if not isinstance(call.receiver, Name) or classes.class_of_self(call.receiver):
            return False
        bindings = flow.definitions(call.receiver)
        later = (read for b in bindings for read in flow.uses(b) if read.id > call.end)
        is_repeated = any(not loop.contains(b) for loop in loops_around(call) for b in bindings)
        if is_repeated or any(map(method_call_on, later)):
            return False
    return bool(sites)


def _keeps_previous_handler(call: Call) -> bool:
    return call.statement is not call or any(c.name == "getsignal" for c in call.scope.find(Call))


def _is_undone(call: Call, registry: str, instance: Node) -> bool:
    undoing = call.module.calls_named(python.CALLBACK_REGISTRIES[registry])
    if registry == "weakref.finalize":
        names = {getattr(target, "name", None) for target in targets_of(call)}
        undoing = [c for c in undoing if getattr(c.receiver, "name", "") in names]
        undoing += call.module.calls_named(*filter(None, names))  # calling it runs and drops it
    elif registry == "signal.signal":
        undoing = [
            c for c in undoing if not any(references.reference_to(instance, a) for a in c.arguments)
        ]
    return any(repetition.may_run(c, call) for c in undoing)
