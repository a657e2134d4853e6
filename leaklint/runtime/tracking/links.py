"""A snapshot's records as a chain in the user's names."""

from __future__ import annotations

import itertools

from ..heap import is_node
from ..recording import chain
from .snapshot import ATTRIBUTE, ITEM, ROOT, Record, Snapshot

#: A module's tables, which its attributes are read from.
_UNSPOKEN = ("_buffers", "_modules", "_parameters")


def name_of(record: Record) -> str:
    """As an expression, as far as there is one: `trainer.callbacks[0].seen`."""
    labels = [label for label, _ in _steps(record.path())]
    root, _, function = labels[0].partition(" in ")
    name = root + "".join(
        f"{'' if label[0] in '.[' else ' → '}{label}" for label in labels[1:] if label
    )
    return f"{name} in {function}" if function else name


def down_from(holder: Record, snapshot: Snapshot) -> list[Record]:
    """The path from the root, on to the heaviest part of the holder's latest entry."""
    path = holder.path()
    while below := [part for part in snapshot.parts_of(path[-1]) if part.thing is not None]:
        most = max(record.totals[0] for record in below)
        if most < path[-1].totals[0] / 50 and not any(r.entry is r for r in below):
            break
        path.append([record for record in below if record.totals[0] >= 0.9 * most][-1])
    return path


def largest(snapshot: Snapshot, count: int) -> list[tuple[str, int, list[str]]]:
    heaviest = sorted(snapshot.parts_of(None), key=lambda root: -root.totals[0])[:count]
    holders = (narrowed(root, snapshot) for root in heaviest)
    return [(name_of(h), h.total.bytes, written(down_from(h, snapshot))) for h in holders]


def narrowed(holder: Record, snapshot: Snapshot) -> Record:
    """Its named part that has nearly all of its memory, if it has one."""
    while part := max(snapshot.parts_of(holder), key=lambda r: r.totals[0], default=None):
        if not part.slot or part.key in _UNSPOKEN or part.totals[0] < 0.9 * holder.totals[0]:
            break
        holder = part
    return holder


def written(path: list[Record]) -> list[str]:
    last = path[-1]
    others = getattr(last.weight, "nodes", 1) - 1 if is_node(last.thing) else 0
    links = [link for link, _ in itertools.groupby(chain.written(_steps(path)))]
    return [*links, *([f"{others:,} more graph nodes"] if others > 0 else [])]


def _steps(path: list[Record]) -> list[chain.Step]:
    steps: list[chain.Step] = []
    for record in path:
        if record.how == ROOT:
            steps.append((record.key.label, record.thing))
        elif steps[-1][0][1:] in _UNSPOKEN and record.how == ITEM:
            steps[-1] = f".{record.key}", record.thing
        elif record.how == ATTRIBUTE and str(record.key).startswith("<"):
            is_default = record.key.startswith("<default")
            steps.append(
                ("a default" if is_default else f"captures {record.key[1:-1]}", record.thing)
            )
        else:
            form = {ATTRIBUTE: ".{}", ITEM: "[{!r}]"}.get(record.how, "{}")
            steps.append((form.format(record.key), record.thing))
    return steps
