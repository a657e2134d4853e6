"""Chooses the steps that are worth a snapshot: those at which memory has risen, and a few others."""

from __future__ import annotations

import time

from ..budget import Budget
from ..tracking.steps import TIME

#: A rise of less is not worth a snapshot: in what is allocated for each step, and in pages in all.
_USED_NOISE, _RESIDENT_NOISE = 200, 2**18
#: A rise of this much that is also half of the gain so far is worth one whatever it costs.
_LARGE_BYTES = 2**21
_WARM_UP_STEPS, _FIRST_CHECK, _DENSE_STEPS, _EARLY_STEPS = 3, 4, 8, 24
_FOLLOWED_FALLS, _FOLLOWED_PAUSES, _FOLLOWED_RETURNS = 2, 2, 4
#: So many rises after the first steps are followed closely, however late they begin.
_CLOSE_RISES = 8
#: At twice the steps of one epoch's end comes the next one's, which would hide a fall between them.
_CHECK_FACTOR = 1.8
#: However far the walks have fallen behind, the steps are not to multiply by more than this unseen.
#: It is no whole number for the same reason.
_LONGEST_GAP = 2.9
#: The job also pays for each page that it writes after a fork, which takes about twice as long.
COST_OF_A_PAUSE, _COST_OF_A_WALK = 3, 0.2


class Kind:
    """One kind of step, and what the counters have shown at it."""

    def __init__(self, name: str) -> None:
        self.name, self.count = name, 0
        #: The counters are read again at this count, or at this time.
        self.next_count, self.next_time, self.stride = 0, 0.0, 1
        #: Its count at the last snapshot of any kind, and how many snapshots there were then.
        self.seen_at = self.snapshots = 0
        #: Its count when a snapshot was last due because its function returned, and how often one was.
        self.left_at = self.returns = 0
        #: The memory in use where its growth began, and the highest that a snapshot has seen.
        self.base = self.base_resident = self.used = self.resident = self.falls = 0
        #: How many snapshots a rise has brought on since its first steps.
        self.rises = 0
        #: The highest reading so far and its count, and how many snapshots a pause in that has brought on.
        self.high = self.high_at = self.pauses = 0


class Pacing:
    def __init__(self, closeness: float) -> None:
        """Set up the budgets. `closeness` is the share of the usual head start that this process gets."""
        self.kinds: dict[str, Kind] = {}
        self.readings = Budget(0.002, 0.2)
        self._rises, self._checks = Budget(0.004, 1.4 * closeness), Budget(0.002, 0.2 * closeness)
        # A long warm-up without steps, such as a compilation, must leave the steps their snapshots.
        self._rises_in_time = Budget(0.004, 1.4 * closeness)
        self._start = self._last_time = time.monotonic()
        self._leader: Kind | None = None
        #: The budget that pays for the snapshot that is due, and whether no later one can stand in.
        self._paying, self._is_pressing = self._rises, False
        self.snapshots = 0

    def kind(self, name: str) -> Kind:
        return self.kinds.get(name) or self.kinds.setdefault(name, Kind(name))

    def plan_the_next_reading(self, kind: Kind, is_due: bool) -> None:
        """Set the step and the time at which the counters are next read for this kind of step.

        After a snapshot the next few steps are all read, so that a late start is seen closely.
        """
        has_time = self.readings.has_time
        kind.stride = (
            1 if is_due else min(2 * kind.stride, 1 + kind.count // (32 if has_time else 4))
        )
        kind.next_count = kind.count + kind.stride
        kind.next_time = time.monotonic() + (0.02 if has_time else 0.5)

    def is_due(self, kind: Kind, used: int, resident: int) -> bool:
        """Return whether to take a snapshot at this step, at which the counters were as given."""
        is_fresh, kind.snapshots = kind.snapshots == self.snapshots, self.snapshots
        if used > kind.high + _USED_NOISE * (kind.count - kind.high_at):
            kind.high, kind.high_at = used, kind.count
        if kind.count <= _WARM_UP_STEPS:
            kind.base, kind.base_resident = used, resident
        # A rise that another kind's snapshot has seen is not worth a second one.
        if kind.count == 1 or not (is_fresh or self._is_outermost(kind)):
            kind.used, kind.resident = max(kind.used, used), max(kind.resident, resident)
            return False
        gained = max(kind.used - kind.base, kind.resident - kind.base_resident)
        noise = min(_USED_NOISE * (1 + kind.count - kind.seen_at), _RESIDENT_NOISE)
        rise = max(used - kind.used - noise, resident - kind.resident - _RESIDENT_NOISE)
        rises = self._rises_of(kind)
        has_risen = rise > gained * self._share(kind) and rises.has_time and self._may_lead(kind)
        kind.rises += has_risen and kind.count > _DENSE_STEPS
        has_fallen = kind.used - kind.base > max(_RESIDENT_NOISE, 2 * (used - kind.base))
        self._paying, self._is_pressing = rises, rise > max(gained / 2, _LARGE_BYTES)
        if has_fallen and kind.falls < _FOLLOWED_FALLS and rises.has_time:
            kind.falls, kind.base, kind.used = kind.falls + 1, used, used
            kind.base_resident = kind.resident
        elif not (has_risen or self._is_pressing):
            self._paying, self._is_pressing = self._checks, self._has_paused(kind)
            kind.pauses += self._is_pressing
            if not (self._is_pressing or self._is_time_for_a_check(kind)):
                return False
        kind.used, kind.resident = max(kind.used, used), max(kind.resident, resident)
        return True

    def is_unseen(self, kind: Kind) -> bool:
        """Return whether a loop that may be about to drop its variables is worth a last look."""
        self._paying, self._is_pressing = self._rises, True
        since = kind.count - max(kind.seen_at, kind.left_at)
        # A function that has returned so often is itself only a part of some step.
        least = kind.count // (8 if kind.returns < _FOLLOWED_RETURNS else 2)
        if since <= least or kind.count <= _FIRST_CHECK or not self._rises.has_time:
            return False
        # The snapshot may be refused, and must then not be tried again at each return.
        kind.left_at, kind.returns = kind.count, kind.returns + 1
        return True

    def is_urgent(self, kind: Kind) -> bool:
        """Return whether a snapshot that is due is to be taken although the walks have fallen behind."""
        # Only later samples can show that a rise has stopped, or that new work has followed it.
        if kind.seen_at < _FIRST_CHECK or kind.count >= _LONGEST_GAP * kind.seen_at:
            return True
        if self._paying is self._checks:
            return self._is_pressing
        return kind.count <= _EARLY_STEPS or kind.rises <= _CLOSE_RISES or self._is_pressing

    def note_walk(self, seconds: float) -> None:
        """Charge for the seconds that a copy has worked, perhaps on a core that the job could have used."""
        self._rises_of(self._leader).spent += seconds * _COST_OF_A_WALK

    def note_snapshot(self, kind: Kind | None, seconds: float, own_bytes: int) -> None:
        """Record that a snapshot has been taken, and charge for its pause.

        `own_bytes` is what the probe has allocated for it, which must not bring on the next.
        """
        self._paying.spent += seconds * COST_OF_A_PAUSE
        self._leader, self._last_time = kind, time.monotonic()
        self.snapshots += 1
        for other in list(self.kinds.values()):
            other.seen_at, other.used = other.count, other.used + own_bytes
        if kind:
            kind.snapshots = self.snapshots

    def _rises_of(self, kind: Kind | None) -> Budget:
        return self._rises_in_time if kind and kind.name == TIME else self._rises

    def _share(self, kind: Kind) -> float:
        """Return the share of its gain so far that memory must gain again for the next snapshot.

        The snapshots thus lie ever further apart, and their number stays small.
        """
        if kind.count <= _DENSE_STEPS:
            return 0
        if kind.rises < _CLOSE_RISES:
            return 1 / 8
        return 1 / 4 if self._rises_of(kind).left > 0.7 else 1 / 2

    def _may_lead(self, kind: Kind) -> bool:
        """Return whether this kind of step may bring on a snapshot, given the kind that brought the last.

        A loop, its loader and its optimizer take the same steps, and one of them is enough.
        """
        is_unseen = kind.count - kind.seen_at >= _FIRST_CHECK
        return kind is self._leader or is_unseen or self._is_outermost(kind)

    def _is_outermost(self, kind: Kind) -> bool:
        """Return whether these steps are much rarer than those that brought the last snapshot.

        A larger count may be low only because tracing has missed most of the steps.
        """
        leader = self._leader
        if leader is None or leader.name == TIME:
            return True
        return kind.count <= min(leader.count / 2, _EARLY_STEPS)

    def _has_paused(self, kind: Kind) -> bool:
        """Return whether a long rise has just stopped. It takes two snapshots to show that.

        The next check may never come, since few steps are counted once tracing has run out of credit.
        """
        has_waited = kind.count > max(kind.high_at, kind.seen_at) * 17 / 16 + _DENSE_STEPS
        return has_waited and kind.rises >= _CLOSE_RISES and kind.pauses < _FOLLOWED_PAUSES

    def _is_time_for_a_check(self, kind: Kind) -> bool:
        now = time.monotonic()
        has_gone_far = kind.count >= max(_CHECK_FACTOR * kind.seen_at, _FIRST_CHECK)
        waited, age = now - self._last_time, now - self._start
        is_affordable = self._checks.has_time or waited > max(age / 20, 0.1)
        return (has_gone_far and is_affordable) or waited > max(age / 4, 2)
