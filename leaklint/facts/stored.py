"""A lowered tree as JSON, for the cache. Reading it builds nodes and constants, and nothing else."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from leaklint.facts import nodes
from leaklint.facts.nodes import Block, Node

_KINDS = {
    kind: [field.name for field in dataclasses.fields(kind) if field.init]
    for kind in vars(nodes).values()
    if isinstance(kind, type) and issubclass(kind, Node) and kind not in (Node, nodes.Module)
}
_WRITERS: dict[type, Callable[[Any], Any]] = {
    **{
        kind: attrgetter(*names)
        if names[1:]
        else lambda node, only=attrgetter(names[0]): [only(node)]
        for kind, names in _KINDS.items()
    },
    bytes: lambda value: [value.hex()],
    complex: lambda value: [value.real, value.imag],
    type(...): lambda value: [],
}
_READERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in _KINDS},
    "bytes": bytes.fromhex,
    "complex": complex,
    "ellipsis": lambda: ...,
}


def as_json(block: Block) -> bytes | None:
    """None for a tree that is too deep for JSON, or a number that is too long."""
    try:
        return json.dumps(
            block, default=_written, separators=(",", ":"), check_circular=False
        ).encode()
    except (RecursionError, ValueError):
        return None


def from_json(data: bytes) -> Block | None:
    try:
        block = json.loads(data, object_pairs_hook=_read)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return block if isinstance(block, Block) else None


def _written(value: object) -> dict[str, Any]:
    return {type(value).__name__: _WRITERS[type(value)](value)}


def _read(pairs: list[tuple[str, list[Any]]]) -> Any:
    kind, fields = pairs[0]
    return _READERS[kind](*fields)
