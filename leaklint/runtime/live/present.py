"""What holds the memory now."""

from __future__ import annotations

import collections
from typing import Any

from ..heap import is_tensor
from ..importing import loaded
from ..meter import sampling
from ..tracking import links, orphans, roots
from ..tracking.ownership import Ownership
from ..tracking.snapshot import ROOT, Record, Snapshot
from ..tracking.weights import by_device
from . import shell
from .advice import advice_for
from .results import Holder, Holders

#: Of what is neither a tensor nor an array. Libraries have many tables of less.
_LEAST_BYTES, _LEAST_OF_A_LIBRARY = 10_000, 2**22


class _SharingSnapshot(Snapshot):
    def __init__(self) -> None:
        super().__init__({})
        #: For each record, the other roots that lead to it.
        self.sharers: dict[Record, set[str]] = collections.defaultdict(set)

    def _note_other_holder(self, known: Record, parent: Record | None, key: Any) -> None:
        other = parent.path()[0].key if parent else key
        if other.label != known.path()[0].key.label and other.label not in (
            "_",
            "__",
            "___",
            orphans.ORPHANS,
        ):
            self.sharers[known].add(other.label)

    def sharers_of(self, holder: Record) -> list[str]:
        shared: collections.Counter[str] = collections.Counter()
        for record in (*holder.path()[:-1], *self.under(holder)):
            shared.update(dict.fromkeys(self.sharers.get(record, ()), int(record.totals[0])))
        return [label for label, size in shared.most_common(3) if size > holder.totals[0] / 2]


def holders(limit: int = 10) -> Holders:
    """What holds this process's memory now, largest first, and how to let each go."""
    snapshot = _SharingSnapshot()
    try:
        with sampling():
            tables = _fill(snapshot)
            rows = [_row(holder, snapshot) for holder in _largest(snapshot, tables)[:limit]]
    finally:
        snapshot.close()
    return Holders(rows, "The memory is held by:", "No variable holds much memory.")


def _fill(snapshot: Snapshot) -> set[str]:
    """Models come first, so that an optimizer or a registry gets only what it alone keeps."""
    ownership, module = Ownership(), loaded("torch.nn", "Module")
    frames = (f for f in roots.running_frames() if ownership.has(f.f_code.co_filename))
    own = [root for frame in frames for root in roots.of_frame(frame)]
    own += roots.UsersModules(ownership).roots(shell.hidden_names())
    tables = roots.LibraryTables(ownership).filled()
    snapshot.add(root for root in own if issubclass(type(root.value), module))
    for group in (own, shell.roots(), tables):
        snapshot.add(group)
    snapshot.add_graphs()
    unheld = orphans.add_to(snapshot)
    snapshot.add_up()
    if unheld:
        unheld.totals = [*orphans.weight_of(unheld, snapshot)]
    return {root.label for root in tables}


def _largest(snapshot: Snapshot, tables: set[str]) -> list[Record]:
    def is_worth_showing(root: Record) -> bool:
        total = root.total
        has_data = total.tensor_bytes + total.array_bytes + total.nodes + total.figures > 0
        return has_data or total.bytes > (
            _LEAST_OF_A_LIBRARY if root.key.label in tables else _LEAST_BYTES
        )

    found = sorted(filter(is_worth_showing, snapshot.parts_of(None)), key=lambda r: -r.totals[0])
    return [
        root if root.key.owner in (shell.TRACEBACK, None) else links.narrowed(root, snapshot)
        for root in found
    ]


def _row(holder: Record, snapshot: _SharingSnapshot) -> Holder:
    name, chain = links.name_of(holder), links.written(links.down_from(holder, snapshot))
    if holder.how == ROOT and holder.key.owner is None:
        name = chain[0] = "tensors that no variable holds"
    advice = advice_for(holder, snapshot, snapshot.sharers_of(holder))
    devices = by_device(part.thing for part in snapshot.under(holder) if is_tensor(part.thing))
    total = holder.total
    return Holder(
        name, total.bytes, total.device_bytes, tuple(chain), advice, devices=tuple(sorted(devices))
    )
