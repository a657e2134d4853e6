"""Which line stores into a holder: the one during which a cheap count of it changes."""

from __future__ import annotations

import collections
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from ..heap import is_tensor
from .roots import CACHE, length, member
from .snapshot import ROOT, Record

_UNKNOWN = object()


class StoreWatch:
    def __init__(self, record: Record) -> None:
        is_root = record.how == ROOT
        owner = record.key.owner if is_root or record.parent is None else record.parent.thing
        self._owner, self._name = _reference(owner), record.key.name if is_root else record.key
        #: A variable can be read only in its own frame, and its container be filled in any.
        self._container: Any = None
        self._mark: object = _UNKNOWN
        self.lines: collections.Counter[str] = collections.Counter()
        self._note(record.thing)

    def check(self, line: str, frame: types.FrameType) -> None:
        owner, before = self._owner(), self._mark
        if type(owner) is not types.CodeType:
            self._note(member(owner, self._name))
        elif frame.f_code is owner:
            self._note(frame.f_locals.get(self._name))
        elif self._container is not None:
            # It must go when the program lets go of it.
            self._note(self._container if sys.getrefcount(self._container) > 2 else None)
        is_longer = isinstance(before, int) and isinstance(self._mark, int) and self._mark > before
        if is_longer or (isinstance(self._mark, tuple) and self._mark != before):
            self.lines[line] += 1

    def let_go_of(self, frame: types.FrameType) -> None:
        """Its variables end with it, and the caller's line may rely on that."""
        if frame.f_code is self._owner():
            self._container = None

    def _note(self, value: Any) -> None:
        is_a_variable = type(self._owner()) is types.CodeType
        self._container = (
            value if is_a_variable and length(value) and type(value) is not tuple else None
        )
        self._mark = _mark_of(value)

    def close(self) -> None:
        self._owner, self._container = lambda: None, None


def _reference(owner: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(owner)
    except TypeError:
        return lambda: owner


def _mark_of(value: Any) -> object:
    """A length, or something that differs once a tensor has been replaced or its graph added to."""
    if is_tensor(value):
        with sys.modules["torch"]._C.DisableTorchFunction():
            node = value.grad_fn
            return value.numel(), node and node._sequence_nr()
    if type(value) is tuple:
        return (len(value), *map(_mark_of, value[:2]))
    is_counted = type(value) is CACHE or issubclass(
        type(value), (list, dict, set, collections.deque)
    )
    return length(value) if is_counted else (id(value),) if value is not None else _UNKNOWN
