"""Judges a holder within one pass through a finding's loop.

A finding stands if memory grows inside its loop, even if it is freed after the loop.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from leaklint.runtime.tracking.holdings import between_falls
from leaklint.runtime.tracking.rises import Course, rise_of
from leaklint.runtime.tracking.sources import Sources
from leaklint.runtime.tracking.steps import is_a_loop
from leaklint.watch import loops
from leaklint.watch.rows import Row

GROWN = (Course.LEAK, Course.ENDED, Course.LOADED)


def has_risen_again(row: Row) -> bool:
    """Return whether a row has risen more than once, counting the teeth of a saw that its rise leaves out."""
    if row.rise.rises > 1 or not (row.holder and row.rise.course is Course.LEVELLED):
        return row.rise.rises > 1
    sizes = [amount.total for _, amount in row.timeline.points(row.holder.key)]
    return sum(after > before > 0 for before, after in itertools.pairwise(sizes)) > 2


def in_one_pass(row: Row, loop: str | None, sources: Sources) -> Row:
    """Return a row as it is judged within the loop that starts at this "path:line"."""
    holder, process, timeline = row.holder, row.process, row.timeline
    if not (loop and is_a_loop(loop) and holder and process) or row.rise.course is Course.LEAK:
        return row
    # At the steps of an outer loop, what each pass fills anew looks level.
    later = [k for m in timeline.surveyed if m > row.rise.last and (k := timeline.moments[m].kind)]
    outer = [kind for kind in later if kind != loop and is_a_loop(kind)]
    for run, following in itertools.pairwise(between_falls(timeline.points(holder.key))):
        last, fall = run[-1][0], following[0][0]
        is_refilled = timeline.moments[fall].kind == loop
        inside = [p for p in run if not (is_refilled and timeline.moments[p[0]].kind in outer)]
        rise = rise_of(inside, timeline)
        if rise and rise.course in GROWN:
            # The last look may have been taken after the loop, as its function returned.
            ran = (line for m in range(last, fall + 1) for line in process.ran.get(m, ()))
            is_left = any(loops.is_beside(line, loop, sources) for line in ran)
            if is_left or not timeline.moments[fall].kind:
                return replace(row, rise=replace(rise, course=Course.ENDED))
            is_unseen = timeline.has_lapsed(last, fall)
            return replace(row, rise=replace(rise, course=Course.BRIEF)) if is_unseen else row
    # A single other sample may have been taken at a pass's last step by chance.
    is_unsure = row.rise.course is Course.LEVELLED and bool(outer) and len(later) <= len(outer) + 1
    return replace(row, rise=replace(row.rise, course=Course.BRIEF)) if is_unsure else row
