"""Taking models and tensors out of the keys of a `functools` cache, or bounding it."""

from __future__ import annotations

from leaklint_rules.holders.caches import Cache

from leaklint.analysis import (
    callers,
    classes,
    evaluate,
    heavy_objects,
    imports,
    parameters,
    repetition,
    tensors,
)
from leaklint.analysis.core.values import Graph, Tensor
from leaklint.analysis.infer.variables import bound_value
from leaklint.facts.nodes import Attribute, Call, Function, Name, Node
from leaklint.facts.syntax import call_of, returned_values, uncalled
from leaklint.findings import Fix, Span
from leaklint.fix import names
from leaklint.fix.editor import Editor
from leaklint.models import python

#: New tensors never hit old entries, so a few are as good as many.
_ENTRIES_KEPT = 4


def unpinned(cache: Cache) -> Fix | None:
    function, decorator = cache.function, cache.node
    named = uncalled(decorator)
    if function.decorators != [decorator] or evaluate.foreign_name(named) not in python.CACHES:
        return None
    if not parameters.self_parameter(function):
        return _bounded(cache)
    calls = _calls_on_instances(function)
    if calls is None or any(
        heavy_objects.is_heavy(bound_value(p)) for p in function.parameters[1:]
    ):
        return None
    if not classes.self_reads(function) and "super" not in (n.name for n in function.find(Name)):
        return _static(function)
    return _on_the_instance(function, calls) if len(function.parameters) == 1 else None


def _bounded(cache: Cache) -> Fix | None:
    given = [atom for p in cache.function.parameters for atom in bound_value(p)]
    if cache.size is not None or not any(isinstance(atom, Tensor) for atom in given):
        return None
    if isinstance(cache.node, Call) and len(cache.node.arguments) != 1:
        return None
    editor = Editor(cache.node.module)
    bounded = names.spelled(editor, "functools.lru_cache", cache.node)
    editor.replace(cache.node, f"{bounded}(maxsize={_ENTRIES_KEPT})")
    return editor.fix(
        f"cache only the last {_ENTRIES_KEPT} calls", "older results are computed again"
    )


def _calls_on_instances(method: Function) -> list[Call] | None:
    """Its calls, if it is used in no other way, and neither overrides nor is overridden."""
    owner = method.owner
    assert owner is not None
    others = [*classes.ancestry(owner)[1:], *classes.heirs(owner)]
    if imports.all_modules_mentioning(method.module, method.name) is None:
        return None
    if any(method.name in other.bindings for other in others) or method.name.startswith("__"):
        return None
    calls = [call_of(mention) for mention in callers.mentions(method)]
    is_unbound = any(site.callee.receiver is None for site in callers.calls_of(method))
    return None if None in calls or is_unbound else list(filter(None, calls))


def _static(method: Function) -> Fix | None:
    editor = Editor(method.module)
    instance, *others = map(editor.layout, method.parameters)
    assert instance.with_comma is not None
    is_plain = method.parameters[0].annotation is None and method.parameters[0].default is None
    is_followed = not others or others[0].span.line == instance.span.line
    if not is_plain or not is_followed or instance.is_positional_only:
        return None
    editor.lines_before(method, "@staticmethod")
    editor.replace_span(instance.with_comma, "")
    return editor.fix(
        f"make `{method.name}` a static method, since it does not use `self`",
        "all instances now share each cached result",
    )


def _on_the_instance(method: Function, calls: list[Call]) -> Fix | None:
    """A result with a graph could not be deep-copied with the module."""
    if (
        repetition.is_public(method)
        or not calls
        or any(map(_may_have_a_graph, returned_values(method)))
    ):
        return None
    assert method.owner is not None
    if any("__slots__" in base.bindings for base in classes.ancestry(method.owner)):
        return None
    known = {site.call for site in callers.calls_of(method)}
    if not known.issuperset(calls):
        return None
    editor = Editor(method.module)
    decorator = method.decorators[0]
    editor.replace(decorator, names.spelled(editor, "functools.cached_property", decorator))
    for call in calls:
        assert isinstance(call.func, Attribute)
        editor.replace_span(Span(*editor.span(call.func)[2:], *editor.span(call)[2:]), "")
    return editor.fix(
        f"keep the result of `{method.name}` on the instance",
        f"`{method.name}` becomes a property, and a copy of the instance starts with its value",
    )


def _may_have_a_graph(result: Node) -> bool:
    return tensors.most_attached(tensors.contents(evaluate.value_of(result))).graph >= Graph.LEAF
