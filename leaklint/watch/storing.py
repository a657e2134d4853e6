"""Finds the user's line that puts memory into a holder, or during which native memory is gained."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence

from leaklint.runtime.messages import Description
from leaklint.runtime.tracking.orphans import ORPHANS
from leaklint.runtime.tracking.rises import Rise
from leaklint.runtime.tracking.sources import Sources
from leaklint.watch import gains
from leaklint.watch.process import Process


def storing_line(holder: Description, rise: Rise, process: Process, sources: Sources) -> str | None:
    """Return the user's line that makes a holder grow.

    A holder that is only handed the latest end of a graph is not to blame for it. That is the line at
    which a variable is made from its own last value, and from nothing else.
    """
    line = _line_that_stores(holder, rise, process, sources)
    repeated = functools.partial(repeated_lines, process, sources)
    for name in holder.with_graphs if rise.gain.nodes and not rise.gain.objects else ():
        extending = repeated(("reassigns", name))
        is_carried = extending and extending == repeated(("assigns", name))
        if is_carried and (line is None or line in repeated(("hands_over", name))):
            return extending[0]
    return line or next(filter(None, _indirect_lines(holder, rise, process, sources)), None)


def _line_that_stores(
    holder: Description, rise: Rise, process: Process, sources: Sources
) -> str | None:
    """Return the user's line that stores into a holder, by what tracing saw or else by the source text."""
    if holder.stored_at:
        return holder.stored_at
    named = sources.storing_lines(holder, process.files, process.runs)
    seen, is_sure = seen_to_store(holder, process.progress.stores)
    # Anything but a container, such as a cycled loader, is better known by the line that assigns it.
    if seen and (rise.held.objects or not named):
        likeliest = seen[0] if is_sure or not named else named[0]
        return next((line for line in seen if line in named), likeliest)
    # A line that ran once only made what a library then fills.
    named = [line for line in named if process.runs.get(line) != 1 or not holder.libraries]
    return next(iter(named or seen), None)


def _indirect_lines(
    holder: Description, rise: Rise, process: Process, sources: Sources
) -> Iterator[str | None]:
    """Yield the lines that may fill a holder without naming it, likeliest first."""
    # A tensor that is never assigned can gain a graph only by an operation in place.
    if rise.gain.nodes and not (holder.is_a_container or holder.key == ORPHANS):
        yield from repeated_lines(process, sources, ("calls_in_place", ""))
    yield holder.made_at
    yield _calling_line(holder, rise, process, sources)
    if holder.key == ORPHANS:
        moments = process.timeline.moments
        has_activations = moments[rise.last].nodes_made > moments[rise.first].nodes_made
        yield from gains.gaining_lines(process, "used", only_sure=has_activations)


def repeated_lines(process: Process, sources: Sources, *tests: tuple[str, str]) -> list[str]:
    """Return the lines that pass one of these tests of `sources`, and have run more than once."""
    found = sources.storing_lines(Description("", "", (), tests=tests), process.files, process.runs)
    return [line for line in found if process.runs.get(line, 0) > 1]


def _calling_line(
    holder: Description, rise: Rise, process: Process, sources: Sources
) -> str | None:
    """Return the user's line under which a library fills a holder, if one is found.

    That is a line which keeps calling the variable that leads to the holder, or passing it on, or else
    the one that was running at every snapshot.
    """
    if not (holder.libraries or holder.standard_owner):
        return None
    variable = re.split(r"\W", holder.name)[0]
    lines = repeated_lines(process, sources, ("calls_on", variable), ("hands_over", variable))
    stacks = [
        moment.stack[-1:] for moment in process.timeline.moments[rise.first + 1 : rise.last + 1]
    ]
    is_always = stacks and all(stack == stacks[0] for stack in stacks)
    return next(iter(lines or (stacks[0] if is_always else ())), None)


def seen_to_store(
    holder: Description, stores: Sequence[tuple[int, str, int, int, int]]
) -> tuple[list[str], bool]:
    """Return the lines that were running as a holder grew, likeliest first, and whether that is sure.

    It is sure if the first line was seen to store while no other thread could have, and more than once:
    the container's address may have been another object's before.
    """
    for container in holder.containers:
        votes = [vote[1:] for vote in stores if vote[0] == container]
        if votes:
            # With several threads, the storing line is one that was running every time.
            most = max(running for _, running, _, _ in votes)
            ranked = sorted(votes, key=lambda vote: (vote[1] < 0.8 * most, -vote[2]))
            is_sure = ranked[0][3] > 1
            return [line for line, running, _, _ in ranked if running >= most / 2], is_sure
    return [], False
