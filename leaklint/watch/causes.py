"""The cause of each row of the ledger, as far as a measurement shows one. The rest is native."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from leaklint.runtime.messages import Description
from leaklint.runtime.tracking.rises import LARGE_BYTES, LEAK_RISES, Course
from leaklint.runtime.tracking.sources import Sources
from leaklint.runtime.tracking.timeline import Moment
from leaklint.watch import gains, libraries, storing
from leaklint.watch.rows import Row

_OF_KINDS = {
    "hooks": "hooks",
    "wrappers": "hooks",
    "threads": "threads",
    "garbage": "cycle",
    "cycle": "cycle",
}
#: The files of `torch.compile`, and of the packages that it works with.
_COMPILER = re.compile(
    r"\b(torch.(_dynamo|_inductor|_functorch|_subclasses|_guards|fx)|sympy|triton)\b"
)


def with_cause(row: Row, sources: Sources) -> Row:
    if row.cause in ("device-cache", "threads"):
        return row
    moments = row.timeline.moments[row.rise.first : row.rise.last + 1]
    compilations = [moment.clues.compilations for moment in moments]
    if _may_be_the_compilers(row.holder) and _keeps_rising(compilations):
        reason = next(filter(None, (m.clues.recompiled for m in reversed(moments))), None)
        return replace(row, cause="recompiles", evidence=reason)
    if row.holder:
        return _of_holder(row, row.holder, sources)
    if row.member:
        return _of_a_worker(row, sources) if row.member.is_a_fork else replace(row, cause="native")
    if garbage := _as_garbage(row, sources):
        return garbage
    row = _of_native(row, moments, sources)
    if row.process and row.lines and row.cause != "fragmentation":
        return replace(row, library_at=gains.library_line(row.process, row.lines[0]))
    return row


def _may_be_the_compilers(holder: Description | None) -> bool:
    """Return whether `torch.compile` may be what fills a holder, or memory that has none.

    It also fills tables of Python's own, such as that of `linecache`.
    """
    if holder and holder.libraries:
        return _COMPILER.search(holder.libraries[0]) is not None
    return holder is None or holder.is_in_a_table


def _of_holder(row: Row, holder: Description, sources: Sources) -> Row:
    cause = _OF_KINDS.get(
        holder.kind or "", "graph" if row.rise.gain.is_mostly_graphs else "container"
    )
    # The user's own code may well fill a library's container.
    files = [line.rpartition(":")[0] for line in row.lines]
    adds = replace(holder, tests=holder.tests[:2], stored_at=None)
    is_the_users = not {*row.lines}.isdisjoint(sources.storing_lines(adds, files, {}))
    if is_the_users or row.process is None:
        return replace(row, cause=cause)
    line = libraries.storing_line(holder, row.process.progress, sources)
    return replace(row, cause=cause, library_at=line)


def _of_a_worker(row: Row, sources: Sources) -> Row:
    """Return the row of a forked worker, with the copying of its parent's pages as the cause.

    A fork's own pages rise although it allocates nothing, so they are taken to be copies. Without a
    survey of the worker, the cause is "native".
    """
    survey = row.process.last_survey if row.process else None
    if not (row.process and survey):
        return replace(row, cause="native")
    if not (source := survey.clues.most_objects):
        return replace(row, cause="worker-copies")
    made = [test for test in source.tests if test[0] != "hands_over"]
    lines = sources.storing_lines(replace(source, tests=made), row.process.files, {})
    return replace(row, cause="worker-copies", evidence=source.name, lines=lines[:1])


def _as_garbage(row: Row, sources: Sources) -> Row | None:
    """Return the row with a reference cycle as its holder, or None unless enough of it is garbage."""
    rise = row.rise
    found = [moment.clues.garbage for moment in row.timeline.moments if moment.clues.garbage]
    is_collected = rise.course is Course.COLLECTED
    if not (row.process and found and (is_collected or found[-1].bytes > rise.gain.total / 8)):
        return None
    holder = found[-1].cycle
    line = storing.storing_line(holder, rise, row.process, sources)
    rise = replace(rise, course=Course.LEAK if is_collected else rise.course, is_noticeable=True)
    row = replace(row, kind="objects", holder=holder, rise=rise, lines=[line] if line else [])
    return _of_holder(row, holder, sources)


def _of_native(row: Row, moments: list[Moment], sources: Sources) -> Row:
    """Return the row of memory that no holder has, blaming a cache of shapes if there are signs of one.

    That cause comes before fragmentation, since a cache's small blocks also keep malloc from reusing
    those between them.
    """
    if row.process and (shaped := _with_new_shapes(moments)):
        given = Description("", shaped, (), tests=[("hands_over", shaped.partition(" in ")[0])])
        lines = sources.storing_lines(given, row.process.files, row.process.runs)
        gaining = gains.gaining_lines(row.process, "used")
        lines.sort(key=lambda line: line not in gaining)  # the others only pass the tensor on
        # It rises ever more slowly as shapes recur, and by then it has taken much.
        is_unsure = row.rise.course in (Course.SLOWING, Course.BRIEF)
        if is_unsure and row.rise.gain.total > LARGE_BYTES:
            row = replace(row, rise=replace(row.rise, course=Course.LEAK))
        return replace(row, cause="shape-cache", evidence=shaped, lines=lines or row.lines)
    return replace(row, cause=row.cause or "native")


def _with_new_shapes(moments: list[Moment]) -> str | None:
    """Return a variable whose shape keeps being new, if compiled code piles up along with that."""
    if not _keeps_rising([moment.clues.code_bytes for moment in moments]):
        return None
    shapes: dict[str, set[str]] = {}
    for name, shape in (pair for moment in moments for pair in moment.clues.shapes):
        shapes.setdefault(name, set()).add(shape)
    return next((name for name, seen in shapes.items() if len(seen) >= LEAK_RISES), None)


def _keeps_rising(counts: list[int]) -> bool:
    """Return whether a count rises several times, and still does in its second half, after warm-up."""
    rises = [after > before for before, after in itertools.pairwise(counts)]
    return sum(rises) >= LEAK_RISES - 1 and any(rises[len(rises) // 2 :])
