"""Branches that switch themselves off, as one that initialises state from the first batch does."""

from __future__ import annotations

from leaklint.analysis import flow, holders, places, repetition
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Attribute, Call, Name, Node, Operation, Subscript, Target, Update
from leaklint.facts.syntax import (
    assigned_value,
    conditions,
    constant,
    describe,
    method_call_on,
    writer_of,
)
from leaklint.models import torch

_OPPOSITES = {"is not": "is", "!=": "==", ">": "<=", ">=": "<"}
_CONVERSIONS = ("bool", "float", "int")


def doubt_about_repeating(write: Node, turn: Turn) -> str | None:
    """The missing link of a write that is guarded by a flag or a sentinel."""
    for site in (write, *turn.path):
        for test, outcome in conditions(site):
            if turn.loop and site.scope is turn.loop.scope and not turn.loop.contains(test):
                continue
            state = _state_asked(test, outcome)
            if state and _is_latched(state, test, outcome, turn):
                return f"it may run only once, as `{describe(state)}` then changes"
    return None


def _state_asked(test: Node, outcome: bool) -> Target | None:
    """The `x` of `x`, `not x`, `x is None`, `x == 0` and `x < 0`."""
    if not isinstance(test, Operation):
        return _state_in(test)
    if len(test.operands) != 2:
        return None
    operator = test.operator if outcome else _OPPOSITES.get(test.operator)
    bound = constant(test.operands[1], ...)
    is_unset = (operator in ("is", "==") and bound is not ...) or (
        operator in ("<", "<=") and isinstance(bound, int | float) and bound <= 0
    )
    return _state_in(test.operands[0]) if is_unset else None


def _state_in(value: Node) -> Target | None:
    """Through `.item()`, `float()` and a variable that holds what they gave."""
    if isinstance(value, Name) and len(bindings := flow.definitions(value)) == 1:
        given = assigned_value(bindings[0])
        if given and given.id < value.id and not isinstance(given, Name):
            return _state_in(given) or value
    if isinstance(value, Call):
        if value.receiver and not value.arguments:
            return _state_in(value.receiver)
        is_converted = value.name in _CONVERSIONS and len(value.arguments) == 1
        return _state_in(value.arguments[0]) if is_converted else None
    return value if isinstance(value, Target) else None


def _is_latched(state: Target, test: Node, outcome: bool, turn: Turn) -> bool:
    """Whether the branch or a count changes it, and nothing else in an iteration puts it back."""
    is_changed, is_set_while_true = False, outcome and not isinstance(test, Operation)
    for target, value in _changes(state):
        if (test, outcome) in conditions(target):
            # `if average: average = ...` stays true.
            is_changed |= not is_set_while_true or not constant(value, True)
        elif _counts_up(target) and not is_set_while_true:
            is_changed |= target.scope is test.scope
        elif repetition.may_run_in(target, turn.driver):
            return False
    return is_changed


def _changes(state: Target) -> list[tuple[Node, Node | None]]:
    """The expressions through which it is written, each with what is written."""
    whole = state.value if isinstance(state, Subscript) else state
    holder = holders.holder_of(whole)
    found: list[tuple[Node, Node | None]] = []
    for target in places.mentions(holder.place) if holder else ():
        if isinstance(target.parent, Attribute) and target.parent.name == "data":
            target = target.parent
        if isinstance(target.parent, Subscript) and target.parent.value is target:
            target = target.parent
            if _are_other_entries(target, state):
                continue
        if isinstance(target, Target) and target.written:
            found.append((target, assigned_value(target)))
        elif (call := method_call_on(target)) and torch.is_in_place(call.name):
            found.append((target, call.argument(0)))
    return found


def _are_other_entries(one: Subscript, other: Node) -> bool:
    keys = [constant(entry.index) for entry in (one, other) if isinstance(entry, Subscript)]
    return None not in keys and len(set(keys)) == 2


def _counts_up(target: Node) -> bool:
    step = writer_of(target)
    return isinstance(step, Update) and step.operator == "+" and constant(step.value) == 1
