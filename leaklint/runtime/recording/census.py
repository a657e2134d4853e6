"""All the tensors and graphs of the process."""

from __future__ import annotations

import gc
from typing import Any

import torch

from ..heap import is_node, is_tensor, native_edges
from ..meter import Amount, amount_of


def everything() -> Amount:
    return amount_of(with_graphs(tensors_among(gc.get_objects())))


def tensors_among(things: list[Any]) -> list[Any]:
    kinds = set(_with_subclasses(torch.Tensor))
    return [thing for thing in things if type(thing) in kinds]


def _with_subclasses(kind: type) -> list[type]:
    subclasses: list[type] = type.__subclasses__(kind)
    return [kind, *(found for subclass in subclasses for found in _with_subclasses(subclass))]


def with_graphs(tensors: list[Any]) -> list[Any]:
    """Saved activations have no Python object, so the graphs are walked too."""
    found: dict[int, Any] = {}
    while tensors:
        thing = tensors.pop()
        if id(thing) not in found and (is_tensor(thing) or is_node(thing)):
            found[id(thing)] = thing
            tensors += [other for _, other in native_edges(thing)]
    return list(found.values())
