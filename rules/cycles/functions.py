"""Custom autograd functions: what they keep on their context."""

from __future__ import annotations

from collections.abc import Iterator

from leaklint.analysis import (
    calls,
    classes,
    evaluate,
    flow,
    handovers,
    parameters,
    producers,
    references,
    tensors,
)
from leaklint.analysis.core.stores import Store
from leaklint.analysis.core.values import Plain
from leaklint.facts.nodes import (
    Assign,
    Call,
    Class,
    Function,
    Module,
    Name,
    Node,
    Operation,
    Parameter,
)
from leaklint.facts.syntax import assigned_value, constant, is_deleted, returned_values
from leaklint.models import torch


def outputs_on_context(module: Module) -> Iterator[Store]:
    """The stores of an output, or of a view of one, as a plain attribute of `ctx`."""
    for definition in module.find(Class):
        own = {function.name: function for function in classes.methods(definition)}
        method = own.get("setup_context") or own.get("forward")
        if (
            not method
            or not method.parameters
            or torch.AUTOGRAD_FUNCTION not in classes.foreign_bases(definition)
        ):
            continue
        if method.name == "forward":
            outputs = {root for root in output_roots(method) if not isinstance(root, Parameter)}
        else:
            outputs = set(method.parameters[2:3])
        yield from _stored(method.parameters[0], outputs, 2)


def _stored(context: Node, outputs: set[Node], depth: int) -> Iterator[Store]:
    function = context.scope
    outputs = {o for o in (*outputs, *_unpacked(outputs, function)) if _may_have_a_graph(o)}
    for store in handovers.stores_in(function):
        is_on_context = store.attribute and references.is_itself(context, store.holder)
        if (
            is_on_context
            and outputs & producers.view_roots(store.value)
            and not _is_deleted_later(store)
        ):
            yield store
    for call in function.find(Call) if depth else ():
        given = [argument for argument in call.arguments if references.is_itself(context, argument)]
        for callee in calls.callees(call) if given else ():
            inner = parameters.parameter_for(given[0], callee, call)
            passed = [a for a in call.arguments if outputs & producers.view_roots(a)]
            named = {p for a in passed if (p := parameters.parameter_for(a, callee, call))}
            if inner and callee.function.module is function.module:
                yield from _stored(inner, {*named}, depth - 1)


def _unpacked(outputs: set[Node], function: Node) -> Iterator[Node]:
    """`a, b = output`."""
    for assignment in function.find(Assign):
        if isinstance(assignment.value, Name) and outputs & set(flow.definitions(assignment.value)):
            yield from (name for target in assignment.targets for name in target.find(Name))


def _may_have_a_graph(output: Node) -> bool:
    """Masks, indices and numbers get no `grad_fn`, and neither does what is marked so."""
    source = assigned_value(output)
    if isinstance(source, Operation) and tensors.is_comparison(source.operator):
        return False
    if isinstance(source, Call) and source.name in torch.INTEGER_RESULTS:
        return False
    if source and all(isinstance(atom, Plain) for atom in evaluate.value_of(source)):
        return False
    given_to = (read.parent for read in flow.variable_reads(output))
    return not any(isinstance(c, Call) and c.name == "mark_non_differentiable" for c in given_to)


def _is_deleted_later(store: Store) -> bool:
    named = store.node.module.attributes.get(store.attribute or "", ())
    cleared = (a for a in named if is_deleted(a) or constant(assigned_value(a), ...) is None)
    deleted = store.node.module.calls_named("delattr")
    return any(a.scope is not store.node.scope for a in cleared) or any(
        constant(call.argument(1)) == store.attribute for call in deleted
    )


def output_roots(forward: Function) -> set[Node]:
    """The bindings of which its results are aliases or views."""
    return {root for value in returned_values(forward) for root in producers.view_roots(value)}
