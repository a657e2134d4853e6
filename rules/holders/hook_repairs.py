"""Removing a hook once it has been used, and keeping a tensor out of its own hook."""

from __future__ import annotations

from leaklint.analysis import escape, evaluate, flow, history, repetition, trainable
from leaklint.analysis.lifetime.hooks import Registration
from leaklint.facts.nodes import Attribute, Block, Call, If, Loop, Name, Node, Parameter
from leaklint.facts.syntax import describe
from leaklint.findings import Fix
from leaklint.fix import names
from leaklint.fix.editor import Editor
from leaklint.models import torch


def removed_after_use(found: Registration) -> Fix | None:
    """Only where the code that follows in the same block runs the model."""
    call, editor = found.call, Editor(found.call.module)
    if call.statement is not call:
        return None
    first: Node = call
    while not (rest := _users_after(first, found)):
        outer = first.parent and first.parent.parent
        is_over_layers = isinstance(outer, Loop) and not repetition.is_open_ended(outer)
        if outer is None or not (is_over_layers or isinstance(outer, If)):
            return None
        first = outer
    if first is call:
        editor.before(call, "with ")
        editor.after(call, ":")
        editor.indent(editor.span(call).end_line + 1, rest[-1])
    else:
        stack = names.unused_name(call.module, "registered")
        manager = names.spelled(editor, "contextlib.ExitStack", first)
        editor.nest(f"with {manager}() as {stack}:", first, rest[-1])
        editor.before(call, f"{stack}.enter_context(")
        editor.after(call, ")")
    return editor.fix(
        "remove the hook after the statements that run the model",
        "it no longer runs on later calls, so its effects no longer add up",
    )


def _users_after(statement: Node, found: Registration) -> list[Node]:
    """The statements that follow, up to the last that makes the hook run."""
    block = statement.parent
    assert isinstance(block, Block)
    later = block.statements[block.statements.index(statement) + 1 :]
    is_backward = found.call.name in torch.BACKWARD_HOOKS
    test = escape.is_backward if is_backward else lambda call: _runs_a_model(call, found)
    used = [i for i, other in enumerate(later) if any(map(test, repetition.calls_within(other)))]
    return later[: used[-1] + 1] if used else []


def _runs_a_model(call: Call, found: Registration) -> bool:
    if any(map(trainable.is_module, evaluate.value_of(call.func))):
        return not describe(call.func).lower().endswith(("loss", "criterion"))
    roots = {s for s in history.local_sources(found.owner) if isinstance(s, Parameter)}
    return isinstance(call.func, Name) and not roots.isdisjoint(flow.definitions(call.func))


def closed_over_its_value(found: Registration) -> Fix | None:
    tensor, editor = found.owner, Editor(found.call.module)
    assert isinstance(tensor, Name)
    functions = [f for f in found.functions if f.scope is found.call.scope]
    reads = [r for r in flow.variable_reads(tensor) if any(f.contains(r) for f in functions)]
    if not reads or any(map(_needs_the_tensor_itself, reads)):
        return None
    value = names.unused_name(tensor.module, f"{tensor.name}_value")
    first = min([found.call, *functions], key=lambda node: node.id).statement
    if any(binding.id > first.id for binding in flow.definitions(tensor)):
        return None
    editor.lines_before(first, f"{value} = {tensor.name}.detach()")
    for read in reads:
        editor.replace(read, value)
    return editor.fix(
        f"let the hook use a detached `{tensor.name}`",
        "a second derivative no longer goes through the hook's use of it",
    )


def _needs_the_tensor_itself(read: Name) -> bool:
    """For its gradient, its identity or its attributes, or in code that is not read."""
    parent = read.parent
    if isinstance(parent, Parameter):
        return any(map(_needs_the_tensor_itself, flow.uses(parent)))
    if isinstance(parent, Attribute):
        known = (torch.DIFFERENTIABLE, torch.GRAPH_FREE, torch.PLAIN_METHODS, {"shape", "data"})
        return parent.written or not any(parent.name in names for names in known)
    if isinstance(parent, Call):
        is_method = parent.receiver is not None and parent.name in torch.DIFFERENTIABLE
        return not is_method and not torch.operation_name(evaluate.foreign_name(parent.func))
    return getattr(parent, "operator", "is") in ("is", "is not", "in", "not in")
