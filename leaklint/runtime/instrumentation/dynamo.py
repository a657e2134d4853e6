"""Keeps the probe out of `torch.compile`'s sight.

Dynamo traces whatever is in a function's code. So each instrumented function also keeps its body as
it was written, behind a test that Dynamo knows the answer to. Where Dynamo gives a function up and
lets it run, it would compile what that calls, and so the probe's own functions are marked.
"""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ..importing import once_imported

F = TypeVar("F", bound=Callable[..., Any])

#: The builtins that instrumented code calls: whether Dynamo is tracing it, and if so, which findings
#: are in it.
IS_COMPILING, NOTE_COMPILED = "__leaklint_is_compiling__", "__leaklint_compiled__"
_ENTRY_POINTS = "see see_local begin made returning enter turn leave iterate".split()


class Recorder(Protocol):
    @property
    def turns_of(self) -> Callable[..., object]: ...
    def note_unwatched(self, finding: int, why: str, /) -> None: ...
    def safely(self, action: Callable[[], None], /) -> None: ...


def install(recorder: Recorder) -> None:
    def note_compiled(findings: tuple[int, ...]) -> None:
        for finding in findings:
            recorder.note_unwatched(finding, "in code that torch compiled")

    def hide_entry_points() -> None:
        for name in _ENTRY_POINTS:
            setattr(recorder, name, hidden(getattr(recorder, name)))

    def adapt() -> None:
        torch: Any = sys.modules["torch"]
        test = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._dynamo.is_compiling
        setattr(builtins, IS_COMPILING, test)
        # Such a function is called once, as it is traced, and leaves nothing in the graph.
        setattr(builtins, NOTE_COMPILED, torch._dynamo.assume_constant_result(note_compiled))
        _once_compiling(hide_entry_points)
        skip(recorder.turns_of)
        skip(test)

    setattr(builtins, IS_COMPILING, bool)
    once_imported("torch._dynamo", lambda: recorder.safely(adapt))


def _once_compiling(action: Callable[[], None]) -> None:
    """A hidden function costs every step some time, and most jobs import Dynamo and never use it."""
    context = sys.modules["torch._dynamo.eval_frame"].OptimizeContext
    plain, once = context.__init__, functools.cache(action)

    @functools.wraps(plain)
    def start(*arguments: Any, **keywords: Any) -> None:
        once()
        plain(*arguments, **keywords)

    context.__init__ = start


def hidden(function: F) -> F:
    """The function, so that Dynamo compiles neither it nor what it calls."""
    disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
    return disable(function) if disable else function


def skip(function: Callable[..., object]) -> None:
    """Keep Dynamo from compiling a function that cannot be wrapped. It may still inline it."""
    once_imported(
        "torch._dynamo",
        lambda: sys.modules["torch._dynamo.eval_frame"].skip_code(function.__code__),
    )


def optimizer_hook(action: Callable[[Any], None]) -> Callable[..., None]:
    """A hook that does nothing inside a compiled step. To be made once Dynamo has been imported."""
    is_compiling = getattr(builtins, IS_COMPILING, bool)

    def hide() -> None:
        nonlocal action
        action = hidden(action)

    def hook(optimizer: Any, *arguments: object) -> None:
        if not is_compiling():
            action(optimizer)

    skip(hook)
    _once_compiling(hide)
    return hook
