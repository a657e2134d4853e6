"""Functions whose results `functools` caches, however the cache is applied."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from leaklint.analysis import callers, evaluate, identity, imports, parameters, repetition
from leaklint.analysis.core.queries import query
from leaklint.analysis.core.values import Callee, ForeignObject, atoms
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Attribute, Call, Class, Function, Module, Name, Node, Parameter
from leaklint.facts.syntax import constant, loops_around, uncalled
from leaklint.models import python

_DEFAULT_SIZE = 128


@dataclass(frozen=True)
class Cache:
    function: Function
    #: The decorator, or the call that wraps the function.
    node: Node
    #: None if there is no limit.
    size: int | None


def caches(module: Module) -> Iterator[Cache]:
    """Those that nothing clears."""
    if "cache" not in module.text:
        return
    found = [(f, d) for f in module.find(Function) for d in f.decorators if _is_cache(d)]
    for call in module.find(Call):
        wrapped = call.argument(0)
        if (
            isinstance(call.scope, Module | Class)
            and isinstance(wrapped, Name | Attribute)
            and _is_cache(call.func)
        ):
            found += [(c.function, call.func) for c in atoms(evaluate.value_of(wrapped), Callee)]
    for function, node in found:
        if function.module is module and not _is_cleared(function) and (size := _size(node)) != 0:
            yield Cache(function, node, size)


def _is_cache(decorator: Node) -> bool:
    named = uncalled(decorator)
    if name := evaluate.foreign_name(named):
        return name in python.CACHES
    wrappers = atoms(evaluate.value_of(named), Callee)
    return bool(evaluate.made_by(named) & python.CACHES) or any(
        _wraps_a_cache(c.function) for c in wrappers
    )


@query(unknown=False)
def _wraps_a_cache(decorator: Function) -> bool:
    """Whether a project's decorator applies one shared cache, not one per instance or a weak one."""
    if "cache" not in decorator.module.text:
        return False
    used: list[Name | Attribute] = [*decorator.body.find(Name), *decorator.body.find(Attribute)]
    is_guarded = any(
        n.name in ("setattr", "__setattr__", "__dict__", "weakref", "ref", "id") for n in used
    )
    named = (n for n in used if "cache" in n.name or n.name in decorator.module.bindings)
    return not is_guarded and any(evaluate.foreign_name(n) in python.CACHES for n in named)


def _size(decorator: Node) -> int | None:
    for alias in atoms(evaluate.value_of(decorator), ForeignObject):
        decorator = alias.site
    if not isinstance(decorator, Call):
        return None if evaluate.foreign_name(decorator) == "functools.cache" else _DEFAULT_SIZE
    size = constant(decorator.argument(0, "maxsize"), _DEFAULT_SIZE)
    return size if size is None or isinstance(size, int) else _DEFAULT_SIZE


def _is_cleared(function: Function) -> bool:
    return any(
        getattr(call.receiver, "name", function.name) == function.name and callers.happens(call)
        for module in imports.modules_mentioning(function.module, "cache_clear", function.name)
        for call in module.calls_named("cache_clear")
    )


def is_given_new_objects(cache: Cache, parameter: Parameter) -> bool:
    """Whether a parameter may be another object on each call; with no known caller, it may."""
    sites = callers.calls_of(cache.function)
    passed = [(s.call, parameters.argument_for(parameter, s.callee, s.call)) for s in sites]
    return (
        not sites
        or repetition.is_library(parameter.module)
        or any(
            identity.identity_of(argument, turn) is not Identity.SAME
            for call, argument in passed
            if argument
            for turn in (*map(Turn, loops_around(call)), *repetition.turns(call))
        )
    )
