"""One row of the ledger, and whether it is a leak or leaves the job in doubt."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from leaklint.runtime.messages import Description
from leaklint.runtime.tracking.rises import Course, Rise
from leaklint.runtime.tracking.steps import ENOUGH_STEPS
from leaklint.runtime.tracking.timeline import Timeline
from leaklint.watch.process import Process
from leaklint.watch.tree import Member

#: A holder that has risen only briefly is a library's odds and ends, if it has gained less.
_DOUBTED_BYTES, _SUDDEN_BYTES = 2**16, 2**22


@dataclass(frozen=True)
class Row:
    """One thing that has risen in one process."""

    #: A kind of holder, or else "resident", "pinned", "cuda-reserved", "descriptors" or "processes".
    kind: str
    rise: Rise
    timeline: Timeline
    #: The process as the probe knows it, and as the system does. It may have only one of the two.
    process: Process | None
    member: Member | None = None
    holder: Description | None = None
    #: The lines that may be to blame, likeliest first.
    lines: Sequence[str] = ()
    #: How large it will get, where its bound can be read.
    limit_bytes: int | None = None
    #: Why it grows, and the name or the words that this rests on.
    cause: str = ""
    evidence: str | None = None
    #: The line of an installed package that stores.
    library_at: str | None = None

    @property
    def is_a_leak(self) -> bool:
        is_growing = self.rise.course is Course.LEAK and self.limit_bytes is None
        return is_growing and (self.rise.is_noticeable or self.holder is None)

    @property
    def is_in_doubt(self) -> bool:
        rise = self.rise
        if rise.course in (Course.LEAK, Course.LEVELLED, Course.LOADED) or self.limit_bytes:
            return False
        if self.holder is None or not rise.is_noticeable:
            return self.holder is None
        jumps = sorted(b.total - a.total for (_, a), (_, b) in itertools.pairwise(rise.points))
        entries = rise.whole_gain.objects
        if rise.rises > 2 or (rise.rises == 2 and entries > 1 and rise.gain.objects > 0):
            least = 0 if rise.course is Course.ENDED or rise.gain.nodes > 0 else _DOUBTED_BYTES
            return rise.whole_gain.total - jumps[-1] > least or self._is_sudden()
        return rise.course is Course.BRIEF and self._is_sudden()

    def _is_sudden(self) -> bool:
        """Return whether the holder gained many entries, and much memory, over steps that had no snapshot.

        Any other single jump is only a new level.
        """
        rise, timeline = self.rise, self.timeline
        steps = max(timeline.taken(rise.first, rise.last).values(), default=0)
        is_unseen = timeline.has_lapsed(rise.first, rise.last) or steps >= ENOUGH_STEPS
        gain = rise.whole_gain
        return is_unseen and gain.objects >= ENOUGH_STEPS and gain.total > _SUDDEN_BYTES
