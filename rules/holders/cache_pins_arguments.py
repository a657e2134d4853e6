from collections.abc import Iterator
from functools import partial

from leaklint_rules.holders import caches
from leaklint_rules.holders.cache_repairs import unpinned
from leaklint_rules.holders.caches import Cache

from leaklint.analysis import heavy_objects, parameters, repetition, variables
from leaklint.analysis.core.values import Tensor, atoms
from leaklint.facts.nodes import (
    Module,
)
from leaklint.report.wording import counted
from leaklint.rule import (
    Evidence,
    Exposure,
    Leak,
    Severity,
    Watch,
    rule,
)


@rule("LK103", "cache-pins-arguments", Severity.WARNING)
def cache_pins_arguments(module: Module) -> Iterator[Leak]:
    """`lru_cache` or `cache` keeps a model, or tensors, as its keys.

    ## Why it leaks

    The cache belongs to the function, so it lives as long as the process, and it holds every
    argument. On a method that includes `self`, with all its weights. A tensor is hashed by
    identity, so each new one is a new entry.

    ## Example

    ```python
    class Decoder(nn.Linear):
        @functools.cache
        def mask(self, length):
            return torch.ones(length, length).tril()
    ```

    ## Use instead

    ```python
    class Decoder(nn.Linear):
        @staticmethod
        @functools.cache
        def mask(length):
            return torch.ones(length, length).tril()
    ```

    ## Fix

    Unsafe. A method that does not use `self` becomes static, one without arguments becomes a
    `cached_property`, and a function's cache of tensors is bounded.

    ## Known limits

    A cache with no size limit is reported as an error. A call of `cache_clear()` silences the rule,
    and so does a script that builds the class only once. A project's own decorator counts if it
    applies one of these two.
    """
    for cache in caches.caches(module):
        function = cache.function
        if pinned := _pinned(cache):
            clear = f"`{function.qualified_name}.cache_clear()`"
            extent = (
                "every call" if cache.size is None else f"its last {counted(cache.size, 'call')}"
            )
            yield Leak(
                cache.node,
                f"the cache of `{function.qualified_name}` keeps alive the `{pinned}` of {extent}",
                f"cache a function of plain values, keep the result on the instance, or call {clear}",
                [Evidence(function, "its arguments are the cache's keys")],
                [Watch("registry", function)],
                exposure=Exposure("instance", f"call {clear} after dropping each one"),
                severity=Severity.ERROR if cache.size is None else None,
                repair=partial(unpinned, cache),
            )


def _pinned(cache: Cache) -> str | None:
    function, owner = cache.function, cache.function.owner
    is_heavy_method = (
        owner and parameters.self_parameter(function) and heavy_objects.state_of(owner)
    )
    if owner and is_heavy_method and repetition.may_be_built_often(owner):
        return owner.name
    for parameter in function.parameters[bool(parameters.receiver_parameter(function)) :]:
        value = variables.bound_value(parameter)
        # A bounded cache of tensors is as large as its author chose. One of models is a surprise.
        matters = cache.size is None or not atoms(value, Tensor)
        if (
            matters
            and heavy_objects.is_heavy(value)
            and caches.is_given_new_objects(cache, parameter)
        ):
            return parameter.name
    return None
