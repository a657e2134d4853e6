"""Objects that only do arithmetic on what they are given, as a meter does.

An attribute's value is worked out for its class, so one meter that is given losses would lend their
graphs to every other.
"""

from __future__ import annotations

from leaklint.analysis.core import flow
from leaklint.analysis.core.values import Frame, Graph, Instance
from leaklint.analysis.infer import classes, evaluate, tensors
from leaklint.facts.nodes import Attribute, Call, Class, Function, Name, Node
from leaklint.facts.syntax import assigned_value, call_of


def is_given_no_graph(owner: Node, frame: Frame | None) -> bool:
    """Whether it is such an object, stays in its function's variable, and is handed no graph."""
    if not isinstance(owner, Name) or not isinstance(owner.module.owners[owner], Function):
        return False
    bindings, kinds = flow.definitions(owner), evaluate.value_of(owner, frame)
    if len(bindings) != 1 or len(kinds) != 1 or not isinstance(kinds[0], Instance):
        return False
    made, members = assigned_value(bindings[0]), [r.parent for r in flow.variable_reads(owner)]
    if not isinstance(made, Call) or made is not kinds[0].site:
        return False
    if not _only_computes(kinds[0].definition) or not all(map(_is_read_or_called, members)):
        return False
    calls = [made, *(call for member in members if member and (call := call_of(member)))]
    given = (evaluate.value_of(argument, frame) for call in calls for argument in call.arguments)
    return all(tensors.most_attached(tensors.contents(v)).graph is Graph.FREE for v in given)


def _is_read_or_called(member: Node | None) -> bool:
    """Not `meter.sum = loss` or `meter.values.append(loss)`, which put things in unseen."""
    if not isinstance(member, Attribute) or member.written:
        return False
    outer = member.parent
    return not getattr(outer, "written", False) and not (
        isinstance(outer, Attribute) and (call := call_of(outer)) and call.arguments
    )


def _only_computes(definition: Class) -> bool:
    """Whether its code reads no variable from outside, and so has no graphs of its own."""
    if set(classes.foreign_bases(definition)) - {"builtins.object"}:
        return False
    return all(
        base.contains(name.module.owners[name])
        or evaluate.foreign_name(name).startswith("builtins.")
        for base in classes.ancestry(definition)
        for name in base.body.find(Name)
    )
