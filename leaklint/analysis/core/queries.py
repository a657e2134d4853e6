"""Memoised, mutually recursive queries, answered within one session.

A session lasts for one checked file, so that what was asked about other files cannot change its
findings. The current one is implicit, which keeps every query a plain function of nodes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from leaklint.facts.nodes import Module
from leaklint.program.program import Program
from leaklint.source.environment import Environment

F = TypeVar("F", bound=Callable[..., Any])

# Past these, a question is answered with "unknown", which keeps the work per question bounded.
_MAX_DEPTH = 200
_MAX_STEPS = 4_000
_LARGE_CYCLE = 300
_SETTLED = _MAX_DEPTH + 1
_UNASKED = object()


@dataclass(frozen=True)
class Hints:
    """The project's own functions that its settings describe, by name."""

    detach: tuple[str, ...] = ()
    no_grad: tuple[str, ...] = ()


@dataclass
class Session:
    program: Program
    environment: Environment
    hints: Hints
    answers: dict[object, Any] = field(default_factory=dict)
    #: The depth of each query that is being answered.
    open: dict[object, int] = field(default_factory=dict)
    #: Answers that lean on an open query, with its depth. They are dropped when it closes.
    provisional: dict[object, tuple[Any, int]] = field(default_factory=dict)
    leans_on: int = _SETTLED
    steps: int = 0

    def close_cycle(self, kept: int) -> None:
        """Drop the answers that leaned on a query now answered, so that they are asked afresh.

        Those of a very large cycle are kept, incomplete: asking each again would be quadratic.
        """
        is_large = len(self.provisional) - kept > _LARGE_CYCLE
        while len(self.provisional) > kept:
            key, (answer, _) = self.provisional.popitem()
            if is_large:
                self.answers[key] = answer


_current: ContextVar[Session] = ContextVar("session")
current = _current.get


@contextmanager
def session(
    program: Program,
    module: Module,
    environment: Environment | None = None,
    hints: Hints | None = None,
) -> Iterator[None]:
    token = _current.set(
        Session(program, environment or program.environment(module.path), hints or Hints())
    )
    try:
        yield
    finally:
        _current.reset(token)


def is_exhausted() -> bool:
    """Whether the question being answered has used up its steps."""
    return current().steps > _MAX_STEPS


def once(function: F) -> F:
    """Memoise a function that never comes to ask itself. It has no limits of its own."""

    @functools.wraps(function)
    def remembered(*arguments: Any) -> Any:
        answers, key = current().answers, (remembered, *arguments)
        if key not in answers:
            answers[key] = function(*arguments)
        return answers[key]

    return cast(F, remembered)


def once_per_module(function: F) -> F:
    """Memoise, for as long as the module is loaded, what its syntax alone decides."""

    @functools.wraps(function)
    def remembered(module: Module) -> Any:
        if function not in module.derived:
            module.derived[function] = function(module)
        return module.derived[function]

    return cast(F, remembered)


def query(*, unknown: object, on_cycle: object = ...) -> Callable[[F], F]:
    """Memoise a function of hashable, positional arguments.

    A query that asks itself gets `on_cycle`, or else `unknown`, as does one past the limits.
    """
    circular = unknown if on_cycle is ... else on_cycle

    def decorate(function: F) -> F:
        arity, defaults = function.__code__.co_argcount, function.__defaults__ or ()
        prefix = (function,)
        omitted = {arity - count: defaults[-count:] for count in range(1, len(defaults) + 1)}

        @functools.wraps(function)
        def ask(*arguments: Any) -> Any:
            state = current()
            key = prefix + arguments + omitted.get(len(arguments), ())
            answer = state.answers.get(key, _UNASKED)
            if answer is not _UNASKED:
                return answer
            if key in state.open:
                state.leans_on = min(state.leans_on, state.open[key])
                return circular
            if key in state.provisional:
                answer, depth = state.provisional[key]
                state.leans_on = min(state.leans_on, depth, len(state.open) - 1)
                return answer
            depth = len(state.open)
            state.steps = state.steps + 1 if depth else 0
            if depth >= _MAX_DEPTH or state.steps > _MAX_STEPS:
                state.leans_on = 0
                return unknown
            outer, kept = state.leans_on, len(state.provisional)
            state.open[key], state.leans_on = depth, _SETTLED
            try:
                answer = function(*arguments)
            finally:
                del state.open[key]
                inner = state.leans_on
                state.leans_on = min(outer, inner) if inner < depth else outer
                if inner >= depth and len(state.provisional) > kept:
                    state.close_cycle(kept)
            if inner < depth:
                state.provisional[key] = answer, inner
            else:
                state.answers[key] = answer
            return answer

        return cast(F, ask)

    return decorate
