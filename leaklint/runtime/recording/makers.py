"""Which lines make the tensors that stay. The collector's youngest objects are searched after each."""

from __future__ import annotations

import collections
import gc
import sys
import weakref
from collections.abc import Iterable
from typing import Any

from ..heap import is_tensor


class Makers:
    def __init__(self) -> None:
        self._made: dict[int, tuple[weakref.ref[Any], str | None]] = {}

    def skip_present(self) -> None:
        self.note(None)

    def note(self, line: str | None) -> None:
        """This line has just run."""
        young = gc.get_objects(0)
        kinds = {kind for kind in set(map(type, young)) if _is_a_tensor_class(kind)}
        for tensor in (thing for thing in young if type(thing) in kinds) if kinds else ():
            known = self._made.get(id(tensor))
            if known is None or known[0]() is not tensor:
                self._made[id(tensor)] = weakref.ref(tensor), line

    def line_of_most(self, tensors: Iterable[Any]) -> str | None:
        known = ((tensor, self._made.get(id(tensor))) for tensor in tensors)
        lines = (made[1] for tensor, made in known if made and made[0]() is tensor and made[1])
        return next((line for line, _ in collections.Counter(lines).most_common(1)), None)

    def alive(self) -> dict[str, list[Any]]:
        found = collections.defaultdict(list)
        for reference, line in self._made.values():
            if line and is_tensor(tensor := reference()):
                found[line].append(tensor)
        return found


def _is_a_tensor_class(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))
