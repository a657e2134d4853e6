"""Whether a tensor or container is changed in place, which a copy of it would not see."""

from __future__ import annotations

from leaklint.analysis import certainty, flow, stores
from leaklint.analysis.values import Frame
from leaklint.facts.nodes import Call, Name, Node, Subscript, Update
from leaklint.facts.syntax import method_call_on
from leaklint.frameworks import torch

_MAX_STEPS = 6


def may_change_later(value: Node, frame: Frame | None, steps: int = _MAX_STEPS) -> bool:
    """Whether a variable that shares this value's storage is written in place after it is read."""
    if isinstance(value, Name):
        reads = (read for binding in flow.definitions(value) for read in flow.uses(binding))
        if any(read.id > value.id and is_written_to(read) for read in reads):
            return True
    if isinstance(value, Subscript):
        shared = [(value.value, frame)]
    elif isinstance(value, Call) and value.receiver and value.name in torch.VIEW_METHODS:
        shared = [(value.receiver, frame)]
    else:
        shared = certainty.passed_on(value, frame)
    return any(not steps or may_change_later(*source, steps - 1) for source in shared)


def is_written_to(read: Node) -> bool:
    parent, call = read.parent, method_call_on(read)
    if isinstance(parent, Subscript) and parent.value is read:
        return parent.written or is_written_to(parent)
    if call is not None:
        is_view = call.name in torch.VIEW_METHODS
        return torch.is_in_place(call.name) or (is_view and is_written_to(call))
    if isinstance(parent, Call):
        is_output = parent.argument(None, "out") is read
        return is_output or "inplace" in parent.keywords or torch.is_in_place(parent.name)
    is_data = getattr(parent, "name", "") == "data" and parent and is_written_to(parent)
    return bool(is_data) or (isinstance(parent, Update) and parent.target is read)


def is_changed(binding: Node) -> bool:
    return any(map(is_written_to, flow.uses(binding)))


def is_added_to(name: Name) -> bool:
    return any(map(stores.addition_to, flow.variable_reads(name)))
