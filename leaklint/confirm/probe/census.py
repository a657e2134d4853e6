"""All the tensors and graphs of the process, and which lines made the ones that stay."""

from __future__ import annotations

import collections
import gc
import os
import sys
import weakref
from typing import Any

import torch

from . import chain
from .heap import is_node, is_tensor, native_edges
from .meter import Amount, amount_of

_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


def everything() -> Amount:
    kinds = set(_with_subclasses(torch.Tensor))
    return amount_of(_with_graphs([thing for thing in gc.get_objects() if type(thing) in kinds]))


def _with_subclasses(kind: type) -> list[type]:
    heirs: list[type] = type.__subclasses__(kind)
    return [kind, *(found for heir in heirs for found in _with_subclasses(heir))]


def _with_graphs(tensors: list[Any]) -> list[Any]:
    """Saved activations have no Python object, so the graphs are walked too."""
    found: dict[int, Any] = {}
    while tensors:
        thing = tensors.pop()
        if id(thing) not in found and (is_tensor(thing) or is_node(thing)):
            found[id(thing)] = thing
            tensors += [other for _, other in native_edges(thing)]
    return list(found.values())


class Makers(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """While it is entered, notes the line that makes each tensor."""

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[int, tuple[weakref.ref[Any], str]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") != "__get__":
            for part in result if isinstance(result, tuple) else (result,):
                if is_tensor(part) and not any(part is argument for argument in args):
                    self._made[id(part)] = weakref.ref(part), _users_line()
        return result

    def survivor(self) -> tuple[str, list[str]] | None:
        """The line with the most to show for it that is still alive, and what holds that."""
        alive = collections.defaultdict(list)
        for reference, line in self._made.values():
            if reference() is not None:
                alive[line].append(reference)
        if not alive:
            return None
        sizes = {
            line: amount_of(_with_graphs([r() for r in found])).size
            for line, found in alive.items()
        }
        # What is made on every turn and stays has piled up; the last turn's values have not.
        line = max(alive, key=lambda line: (len(alive[line]) > 1, sizes[line]))
        return line, chain.to_tensor(alive[line][0]())


def _users_line() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
