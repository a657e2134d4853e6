"""Takes a snapshot, and reports how it differs from the one before.

Most snapshots walk only from the user's variables and the running frames. Libraries' tables, and
the generators and tensors that nothing leads to, are searched for once the counters show memory that
the walk misses.
"""

from __future__ import annotations

import gc
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..heap import Limits, age_of, is_node
from ..messages import Counters, Description, Garbage, Progress, Survey
from ..meter import Amount, sampling
from ..ownership import Ownership, is_a_test_runner
from . import clues, garbage, orphans, roots
from .descriptions import ADDED, described
from .rises import LEAST_OBJECT_BYTES
from .snapshot import Holder, Snapshot

#: The key under which all that the roots hold is reported.
EVERYTHING = "everything"
_LARGEST, _MAX_DESCRIBED = 5, 40
#: After how many rises of the memory that the walk misses each search is made.
_SHALLOW_SEARCHES, _DEEP_SEARCHES = (2, 3, 4, 8, 16, 32), (5, 7, 12, 24)
_LARGE_BYTES, _SUSPECT_BYTES, _STEADY = 2**20, 200, 3
#: The counters that no holder accounts for, each with the gain that is only noise.
_UNHELD_COUNTERS = {"mapped": 2**18, "descriptors": 0}


class _Missed(NamedTuple):
    """The bytes that the walk missed and found at the last step of one kind, and that step's number."""

    missed: int = 0
    held: int = 0
    step: int = 0
    #: How many times in a row the missed bytes have risen.
    streak: int = 0
    #: The least that the walk has missed, and how often that has risen in all.
    base: int = 0
    rises: int = 0
    #: How many full collections there had been when the missed bytes last fell.
    collections: int = 0


@dataclass
class Memory:
    """What one survey passes on to the next."""

    amounts: dict[str, Amount] = field(default_factory=dict)
    #: How many times in a row each holder has grown.
    rises: dict[str, int] = field(default_factory=dict)
    #: The age of each holder's newest graph node, and a score of how often of late all were new.
    renewals: dict[str, tuple[int, int]] = field(default_factory=dict)
    missed: dict[str, _Missed] = field(default_factory=dict)
    #: The highest reading of each counter that no holder accounts for, and how often it has been passed.
    highs: dict[str, tuple[int, int]] = field(default_factory=dict)
    #: The lengths of libraries' tables when they were first seen, and those that have grown since.
    lengths: dict[roots.Place, int] = field(default_factory=dict)
    grown: list[roots.Place] = field(default_factory=list)
    has_generators: bool = False
    most_orphans: int | None = None
    old_orphans: set[int] = field(default_factory=set)
    of_orphans: Description | None = None
    #: The growth without a holder at which garbage is searched for next.
    next_garbage: int = 2**21
    #: How many modules had been imported, and which of them are the user's.
    imported: int = 0
    modules: list[str] = field(default_factory=list)


@dataclass
class Surveyor:
    ownership: Ownership
    memory: Memory = field(default_factory=Memory)
    limits: Limits | None = None
    #: Whether it may read every object's references, which is unsafe while other threads run.
    finds_orphans: bool = True
    other_roots: Callable[[], list[roots.Root]] = list
    #: After a survey: its snapshot, the containers of the holders that keep growing, the names of
    #: those that a library may fill, and the names of the counters that keep rising with no holder.
    snapshot: Snapshot = field(init=False)
    suspects: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    rising: list[str] = field(default_factory=list)

    def survey(
        self,
        kind: str,
        progress: Progress,
        counters: Counters,
        frames: Sequence[types.FrameType],
        makers: Mapping[int, str],
        blocks: dict[int, int] | None = None,
    ) -> Survey:
        has_imported, self.memory.imported = (
            len(sys.modules) != self.memory.imported,
            len(sys.modules),
        )
        modules = roots.users_modules(self.ownership, () if has_imported else self.memory.modules)
        self.memory.modules = list(modules)
        if has_imported:  # which fills the tables of other modules too
            self.memory.lengths = {}
        own = [frame for frame in frames if self.ownership.has(frame.f_code.co_filename)]
        with sampling():
            self.snapshot = snapshot = Snapshot(self.limits, blocks)
            # What lasts longest comes first, so that a passing alias takes nothing from it.
            snapshot.add(roots.of_modules(modules))
            for frame in own:
                snapshot.add(roots.of_frame(frame))
            own_roots = len(snapshot.roots)
            snapshot.add([*self.other_roots(), *roots.of_threads()])
            streak = self.memory.missed.get(kind, _Missed()).streak
            # Tensors that no variable leads to may be in such a table too.
            unheld_rises = max(streak, self.memory.rises.get(orphans.ORPHANS, 0))
            snapshot.add(map(roots.at, self._grown_tables(unheld_rises)))
            for frame in (frame for frame in frames if frame not in own):
                snapshot.add(roots.of_frame(frame))
            for frame in self._paused_frames(modules, own, progress, streak):
                snapshot.add(roots.of_frame(frame))
            snapshot.heap.add_graphs()
            unheld = orphans.add_to(snapshot) if self._may_have_orphans(streak) else None
            snapshot.weigh()
            amounts = self._amounts(unheld)
            descriptions = self._describe(amounts, unheld, makers)
            heaviest = sorted(snapshot.roots, key=lambda root: -root.amount.total)[:_LARGEST]
            largest = [snapshot.holding(snapshot.narrowed(root)) for root in heaviest]
            read = clues.read(snapshot, own_roots, self.ownership, self._garbage(kind, counters))
        self._note_missed(kind, dict(progress.steps).get(kind, 0), counters, amounts[EVERYTHING])
        self._note_highs(counters)
        before, self.memory.amounts = self.memory.amounts, amounts
        changes = [(key, amount) for key, amount in amounts.items() if before.get(key) != amount]
        files = [names["__file__"] for names in modules.values() if names.get("__file__")]
        return Survey(
            kind,
            progress,
            counters,
            changes + [(key, Amount()) for key in before.keys() - amounts.keys()],
            descriptions,
            sorted(snapshot.keys_above(snapshot.heap.cut_short)),
            sorted(snapshot.keys_above(map(snapshot.heap.holders.__getitem__, self._sampled()))),
            largest=largest,
            stack=[f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in own],
            files=files if has_imported else [],
            is_a_test_suite=any(is_a_test_runner(frame.f_code.co_filename) for frame in frames),
            clues=read,
        )

    def _garbage(self, kind: str, counters: Counters) -> Garbage | None:
        """Search for garbage, and return it if it is most of the growth that no holder has.

        The search is slow, so it waits for a steady rise. One that has gone on through several full
        collections is no garbage.
        """
        memory, before = self.memory, self.memory.missed.get(kind, _Missed())
        gained = counters.level - self.snapshot.total.total - before.base
        if not self.finds_orphans or before.rises < _STEADY or gained < memory.next_garbage:
            return None
        if _full_collections() > before.collections + 1:
            return None
        memory.next_garbage = 4 * gained
        found = garbage.measured(self.snapshot, self.ownership, self.limits)
        return found if found and found.bytes > gained / 2 else None

    def _sampled(self) -> list[int]:
        heap = self.snapshot.heap
        return [key for key in heap.scales if key in heap.holders]

    def _grown_tables(self, streak: int) -> list[roots.Place]:
        memory = self.memory
        if streak + 1 in (*_SHALLOW_SEARCHES, *_DEEP_SEARCHES):
            for place, table in roots.library_tables(self.ownership, streak + 1 in _DEEP_SEARCHES):
                count = roots.entries_within(table)
                if count > memory.lengths.setdefault(place, count) and place not in memory.grown:
                    memory.grown.append(place)
        return memory.grown

    def _paused_frames(
        self,
        modules: Mapping[str, dict[str, Any]],
        running: Sequence[types.FrameType],
        progress: Progress,
        streak: int,
    ) -> list[types.FrameType]:
        """Search for the generators that the walk missed, and go on doing so once there has been one.

        Each module adds to the cost, so only those that are running or have had a loop are searched.
        """
        memory = self.memory
        if not (self.finds_orphans and (memory.has_generators or streak + 1 in _SHALLOW_SEARCHES)):
            return []
        files = {kind.rpartition(":")[0] for kind, _ in progress.steps}
        namespaces = [names for names in modules.values() if names.get("__file__") in files]
        namespaces += (frame.f_globals for frame in running)
        found = roots.paused_frames(namespaces, self.snapshot.heap.objects)
        memory.has_generators |= bool(found)
        return found

    def _may_have_orphans(self, streak: int) -> bool:
        """Return whether to search this snapshot for tensors that no variable leads to.

        The search reads every object's references, so it needs a reason. Their number alone is not enough
        to go by, since their graphs can grow by themselves.
        """
        memory, count = self.memory, orphans.count(self.snapshot) if self.finds_orphans else 0
        most = count if memory.most_orphans is None else memory.most_orphans
        memory.most_orphans = max(most, count)
        is_piling = memory.rises.get(orphans.ORPHANS, 0) > 1 or memory.of_orphans is not None
        # The operands of a line that was running are among them, and must not be carried along.
        is_stale = (
            count < most and memory.amounts.get(orphans.ORPHANS, Amount()).total > _LARGE_BYTES
        )
        is_worth_it = count > most or is_stale or is_piling or streak + 1 in _DEEP_SEARCHES
        return self.finds_orphans and is_worth_it and not self.snapshot.heap.cut_short

    def _amounts(self, unheld: Holder | None) -> dict[str, Amount]:
        snapshot = self.snapshot
        amounts = {key: holder.amount for key, holder in snapshot.holders.items()}
        held = snapshot.total.less(unheld.amount) if unheld else snapshot.total
        if unheld:  # the entries that a sample passed over are among them
            amounts[orphans.ORPHANS] = unheld.amount.less(snapshot.extrapolated)
        elif orphans.ORPHANS in self.memory.amounts:
            amounts[orphans.ORPHANS] = self.memory.amounts[orphans.ORPHANS]
        return {**amounts, EVERYTHING: held.plus(amounts.get(orphans.ORPHANS, Amount()))}

    def _describe(
        self, amounts: dict[str, Amount], unheld: Holder | None, makers: Mapping[int, str]
    ) -> list[Description]:
        memory, holders = self.memory, self.snapshot.holders
        gains = {
            key: amount.total - memory.amounts.get(key, Amount()).total
            for key, amount in amounts.items()
            if key in holders and (key in memory.amounts or (memory.amounts and amount.objects > 1))
        }
        grown = sorted((key for key in gains if gains[key] > 0), key=lambda key: -gains[key])
        memory.rises = {key: memory.rises.get(key, 0) + 1 for key in grown}
        memory.renewals = {key: ages for key, ages in memory.renewals.items() if key in amounts}
        grown.sort(key=lambda key: memory.rises[key] < 2)
        found = [
            described(holders[key], self.snapshot, self.ownership, makers)
            for key in grown[:_MAX_DESCRIBED]
            if key != orphans.ORPHANS
        ]
        found = [self._with_renewal(d) if amounts[d.key].nodes else d for d in found]
        # A history of numbers is not worth a trace.
        entries = {d.key: amounts[d.key].less(memory.amounts.get(d.key, Amount())) for d in found}
        suspects = [
            d
            for d in found
            if d.kind or entries[d.key].total >= _SUSPECT_BYTES * max(entries[d.key].objects, 1)
        ]
        steady = (d for d in suspects if d.libraries and memory.rises[d.key] >= _STEADY)
        self.names = [*{name: None for d in steady if d.kind not in ADDED for _, name in d.tests}]
        self.suspects = list(dict.fromkeys(address for d in suspects for address in d.containers))
        return found + (self._describe_orphans(unheld, makers) if unheld else [])

    def _with_renewal(self, found: Description) -> Description:
        """Note whether all of a holder's graph is newer than its last one, and that one is gone."""
        snapshot = self.snapshot
        if snapshot.heap.cut_short or not found.is_a_container:
            return found
        objects = snapshot.heap.objects
        ages = [*_ages(map(objects.get, snapshot.under(id(snapshot.holders[found.key].thing))))]
        newest, count = self.memory.renewals.get(found.key, (-1, 0))
        # The older part of a growing graph may only have been counted for another holder.
        if min(ages, default=0) > newest and newest not in _ages(objects.values()):
            newest, count = max(ages, default=0), min(count + 2, 2 * _STEADY)
        else:  # two snapshots may well fall within one episode
            count = max(count - 1, 0)
        self.memory.renewals[found.key] = newest, count
        return replace(found, is_renewed=count > _STEADY)

    def _describe_orphans(self, unheld: Holder, makers: Mapping[int, str]) -> list[Description]:
        memory, tensors = self.memory, orphans.tensors_of(unheld, self.snapshot)
        recent = [tensor for tensor in tensors if id(tensor) not in memory.old_orphans]
        found = memory.of_orphans or Description(orphans.ORPHANS, orphans.UNHELD, [])
        if not memory.old_orphans:
            memory.old_orphans = {0, *map(id, tensors)}
        elif recent and not memory.of_orphans and memory.rises.get(orphans.ORPHANS, 0) in (1, 2, 4):
            found = orphans.explain(recent, self.snapshot, self.ownership)
            memory.of_orphans = found if found.tests else None
        made_at = next((makers[id(t)] for t in reversed(recent) if id(t) in makers), None)
        return [replace(found, made_at=made_at)]

    def _note_missed(self, kind: str, count: int, counters: Counters, held: Amount) -> None:
        missed = counters.level - held.total
        first = _Missed(missed, held.total, count, base=missed, collections=_full_collections())
        before = self.memory.missed.get(kind, first)
        noise = min(LEAST_OBJECT_BYTES * (count - before.step + 2), _LARGE_BYTES)
        # The walk's sizes are a little off, and so leave a remainder that grows with them.
        has_risen = missed - before.missed > noise + abs(held.total - before.held) / 2
        is_known = has_risen and not self.snapshot.heap.cut_short
        streak = before.streak + 1 if is_known else before.streak // 2
        self.memory.missed[kind] = (first if missed < before.missed else before)._replace(
            missed=missed,
            held=held.total,
            step=count,
            streak=streak,
            base=min(before.base, missed),
            rises=before.rises + is_known,
        )
        has_orphans = self.memory.rises.get(orphans.ORPHANS, 0) > 1
        if (is_known and streak > 1) or has_orphans:
            self.rising.append("used")

    def _note_highs(self, counters: Counters) -> None:
        for name, noise in _UNHELD_COUNTERS.items():
            reading = getattr(counters, name)
            highest, rises = self.memory.highs.setdefault(name, (reading, 0))
            if reading > highest + noise:
                self.memory.highs[name] = reading, rises + 1
                self.rising += [name] * (rises >= _STEADY)


def _full_collections() -> int:
    return int(gc.get_stats()[-1]["collections"])


def _ages(things: Iterable[object]) -> Iterator[int]:
    """Yield the age of each graph node, other than those that last as long as a parameter does."""
    return (age_of(thing) for thing in things if is_node(thing) and not hasattr(thing, "variable"))
