"""Saving an autograd function's output so that it does not hold its own context."""

from __future__ import annotations

from leaklint_rules.autograd import detaching
from leaklint_rules.cycles import functions

from leaklint.analysis import certainty, classes, mutation, producers
from leaklint.analysis.core.stores import Store
from leaklint.facts.nodes import Assign, Attribute, Constant, Display, Function, Name, Text
from leaklint.facts.syntax import entries, returned_values
from leaklint.findings import Fix, Span
from leaklint.fix import names
from leaklint.fix.editor import Editor


def saved_for_backward(store: Store) -> Fix | None:
    statement, method = store.node, store.node.scope
    if not isinstance(method, Function) or not method.owner or not isinstance(statement, Assign):
        return None
    if statement.value is not store.value or len(statement.targets) > 1:
        return None
    editor, backward = Editor(statement.module), classes.method(method.owner, "backward")
    named = [a for a in method.owner.find(Attribute) if a.name == store.attribute]
    reads = [a for a in named if not statement.contains(a)]
    is_simple = (
        backward is not None
        and statement.parent is method.body
        and isinstance(store.value, Name)
        and not any(
            a.name in ("save_for_backward", "saved_tensors") for a in method.owner.find(Attribute)
        )
        and all(backward.contains(read) and not read.written for read in reads)
    )
    if backward and is_simple and reads and not _may_be_changed_in_place(method):
        saved = names.unused_name(statement.module, f"saved_{store.attribute}")
        code = [s for s in backward.body.statements if not isinstance(s, Constant | Text)]
        between = Span(*editor.span(store.holder)[2:], *editor.span(statement)[2:])
        editor.replace_span(between, f".save_for_backward({editor.text(store.value)})")
        editor.lines_before(code[0], f"({saved},) = {backward.parameters[0].name}.saved_tensors")
        for read in reads:
            editor.replace(read, saved)
        return editor.fix(
            "keep it with `save_for_backward`",
            "the backward pass raises if the output has been changed in place",
        )
    outputs = functions.output_roots(method)
    held = [part for part in entries(store.value) if outputs & producers.view_roots(part)]
    is_single = not any(isinstance(value, Display) for value in returned_values(method))
    if "create_graph" in statement.module.text or not held or method.name != "forward":
        return None
    if not is_single and not all(map(certainty.is_surely_tensor, held)):
        return None
    return detaching.detached(
        [(part, None) for part in held], "a second derivative no longer goes through it"
    )


def _may_be_changed_in_place(forward: Function) -> bool:
    module = forward.module
    if "inplace" in module.text:
        return True
    return any(call.receiver and mutation.is_changed(call) for call in module.calls_named("apply"))
