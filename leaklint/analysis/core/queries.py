"""Memoised, mutually recursive queries, answered within one session.

A session lasts for one checked file, so that what was asked about other files cannot change its
findings. The current one is implicit, which keeps every query a plain function of nodes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar, cast

from leaklint.analysis.core.answers import Found, Gap, found
from leaklint.facts.nodes import Module, Node
from leaklint.models import known
from leaklint.models.training import Model
from leaklint.program.program import Program
from leaklint.source.environment import Environment

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")

# Past these, a question is given up, which keeps the stack and the work per question bounded.
_MAX_DEPTH = 3_000
_MAX_STEPS = 4_000
_MAX_ROUNDS = 6
_MANY_ANSWERS = 300
_SETTLED = _MAX_DEPTH + 1
_UNASKED = object()


@dataclass(frozen=True)
class Hints:
    """What a project's settings say of its own code."""

    detach: tuple[str, ...] = ()
    no_grad: tuple[str, ...] = ()
    model: Model = field(default_factory=Model)
    #: Whether possible findings are wanted. If not, a rule can spare itself the search for them.
    possible: bool = False


@dataclass
class Session:
    program: Program
    environment: Environment
    hints: Hints
    module: Module
    answers: dict[object, Any] = field(default_factory=dict)
    #: For each answer that is not complete, the first reason why.
    doubts: dict[object, Gap] = field(default_factory=dict)
    #: The same, for the question that is being answered.
    doubt: Gap | None = None
    #: All that has been given up.
    gaps: dict[Gap, None] = field(default_factory=dict)
    #: The depth of each query that is being answered.
    open: dict[object, int] = field(default_factory=dict)
    #: The least depth of an open query that the one being answered has come back to.
    leans_on: int = _SETTLED
    #: What was assumed of the queries that asked themselves, and the answers that lean on that.
    assumed: dict[object, Any] = field(default_factory=dict)
    provisional: dict[object, tuple[Any, int]] = field(default_factory=dict)
    #: Whether such a query has come to another answer than was assumed.
    is_unsettled: bool = False
    steps: int = 0

    @functools.cached_property
    def models(self) -> Model:
        return known.TRAINING | self.hints.model


_current: ContextVar[Session] = ContextVar("session")
current = _current.get


@contextmanager
def session(
    program: Program,
    module: Module,
    environment: Environment | None = None,
    hints: Hints | None = None,
) -> Iterator[Session]:
    state = Session(
        program, environment or program.environment(module.path), hints or Hints(), module
    )
    token = _current.set(state)
    try:
        yield state
    finally:
        _current.reset(token)


def wants_possible() -> bool:
    return current().hints.possible


def give_up(node: Node, reason: str) -> None:
    """Say that the question being answered, and each that rests on it, has no complete answer."""
    state, gap = current(), Gap(node, reason)
    state.gaps[gap] = None
    state.doubt = state.doubt or gap


def searched(search: Callable[..., Iterable[T]], *arguments: object) -> Found[T]:
    """What a search finds, and whether that is all. A claim that there is nothing needs this."""
    state = current()
    outer, state.doubt = state.doubt, None
    try:
        items = [*search(*arguments)]
        return found(items, state.doubt)
    finally:
        state.doubt = outer or state.doubt


def true_in_doubt(test: Callable[P, bool]) -> Callable[P, bool]:
    """For a test whose "no" leads to a finding, and so must come from complete searches."""

    @functools.wraps(test)
    def tested(*arguments: P.args, **keywords: P.kwargs) -> bool:
        return searched(lambda: filter(None, [test(*arguments, **keywords)])).may_exist

    return tested


def once(function: F) -> F:
    """Memoise a function that never comes to ask itself. It has no limits of its own."""

    @functools.wraps(function)
    def remembered(*arguments: Any) -> Any:
        state, key = current(), (remembered, *arguments)
        if key not in state.answers:
            outer, state.doubt = state.doubt, None
            state.answers[key] = function(*arguments)
            if state.doubt:
                state.doubts[key] = state.doubt
            state.doubt = outer or state.doubt
        elif state.doubts and state.doubt is None:
            state.doubt = state.doubts.get(key)
        return state.answers[key]

    return cast(F, remembered)


def once_per_module(function: F) -> F:
    """Memoise, for as long as a module is loaded, what its syntax alone decides.

    The first argument is the module, or one of its nodes.
    """

    @functools.wraps(function)
    def remembered(*arguments: Any) -> Any:
        answers = arguments[0].module.derived[function]
        answer = answers.get(arguments, _UNASKED)
        if answer is _UNASKED:
            answer = answers[arguments] = function(*arguments)
        return answer

    return cast(F, remembered)


def query(*, unknown: object, on_cycle: object = ...) -> Callable[[F], F]:
    """Memoise a function of hashable, positional arguments.

    Queries that ask each other are solved to a fixed point, starting from `on_cycle`, or else from
    `unknown`. One that is given up answers `unknown`.
    """
    start = unknown if on_cycle is ... else on_cycle

    def decorate(function: F) -> F:
        arity, defaults = function.__code__.co_argcount, function.__defaults__ or ()
        prefix = (function,)
        omitted = {arity - count: defaults[-count:] for count in range(1, len(defaults) + 1)}

        @functools.wraps(function)
        def ask(*arguments: Any) -> Any:
            state = current()
            key = prefix + arguments
            if len(arguments) < arity:
                key += omitted[len(arguments)]
            answer = state.answers.get(key, _UNASKED)
            if answer is _UNASKED:
                if key in state.open:
                    state.leans_on = min(state.leans_on, state.open[key])
                    return state.assumed.setdefault(key, start)
                if key in state.provisional:
                    answer, depth = state.provisional[key]
                    state.leans_on = min(state.leans_on, depth, len(state.open) - 1)
                else:
                    # Questions about the checked file, in no frame, are as many as it is long.
                    is_costly = (len(key) > 2 and key[2] is not None) or (
                        getattr(key[1], "module", None) is not state.module
                    )
                    state.steps = state.steps + is_costly if state.open else 0
                    if len(state.open) >= _MAX_DEPTH or (is_costly and state.steps > _MAX_STEPS):
                        give_up(_subject(state), "a question about it took too many steps")
                        state.leans_on = 0
                        return unknown
                    return _solve(state, key, function, arguments)
            if state.doubts and state.doubt is None:
                state.doubt = state.doubts.get(key)
            return answer

        return cast(F, ask)

    return decorate


def _solve(state: Session, key: object, function: Callable[..., T], arguments: Any) -> T:
    """The first query of a cycle to be asked repeats the whole cycle until nothing changes."""
    depth, kept = len(state.open), len(state.provisional)
    leaned_on, doubt, was_unsettled = state.leans_on, state.doubt, state.is_unsettled
    state.open[key], state.doubt, rounds = depth, None, 0
    try:
        while True:
            state.leans_on, state.is_unsettled = _SETTLED, False
            answer = function(*arguments)
            if state.assumed and key in state.assumed and _differ(answer, state.assumed[key]):
                state.assumed[key], state.is_unsettled = answer, True
            if state.leans_on < depth or not state.is_unsettled or state.steps > _MAX_STEPS:
                break
            if (rounds := rounds + 1) == _MAX_ROUNDS:
                give_up(_subject(state), "a question about it did not settle")
                break
            _take_provisional(state, kept)
        if state.doubt:
            state.doubts[key] = state.doubt
        elif state.doubts:
            state.doubts.pop(key, None)
        if state.leans_on < depth:
            state.provisional[key] = answer, state.leans_on
            leaned_on = min(leaned_on, state.leans_on)
            was_unsettled |= state.is_unsettled
            return answer
        state.answers[key] = answer
        if len(state.provisional) > kept:
            cycle = _take_provisional(state, kept)
            # What was cut short is asked afresh when it is needed, unless that would be quadratic.
            if state.steps <= _MAX_STEPS or len(cycle) > _MANY_ANSWERS:
                state.answers.update(cycle)
                state.doubts.update(dict.fromkeys(cycle, state.doubt) if state.doubt else ())
        return answer
    except BaseException:
        _take_provisional(state, kept)
        raise
    finally:
        del state.open[key]
        state.leans_on, state.is_unsettled = leaned_on, was_unsettled
        state.doubt = doubt or state.doubt


def _take_provisional(state: Session, kept: int) -> dict[object, Any]:
    taken = {}
    while len(state.provisional) > kept:
        key, (answer, _) = state.provisional.popitem()
        taken[key] = answer
    return taken


def _differ(one: object, other: object) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return one != other and set(one) != set(other)
    return one != other


def _subject(state: Session) -> Node:
    """What the outermost open question that has a node is about."""
    parts = (part for key in state.open if isinstance(key, tuple) for part in key)
    return next((part for part in parts if isinstance(part, Node)), state.module)
