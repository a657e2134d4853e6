"""A command's memory over time, stacked by holder, as SVG."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from html import escape

from leaklint.findings import Unexplained
from leaklint.runtime.units import size

#: Apart for the commonest kinds of colour blindness, on a light page and on a dark one.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c")
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _PAD = 860, 280, 78, 34, 12
_TICKS = 4


def stacked(entries: Sequence[Unexplained]) -> str:
    """The largest lies lowest. Each has the colour of its position."""
    times = sorted({seconds for entry in entries for seconds, _ in entry.samples})
    layers = [[0.0] * len(times)]
    for entry in entries:
        copies = max(entry.workers, 1)
        layers.append(
            [
                below + copies * _at(entry.samples, t)
                for below, t in zip(layers[-1], times, strict=True)
            ]
        )
    top, span = max(*layers[-1], 1), max(times[-1] - times[0], 1e-3)
    floor, right = _HEIGHT - _BOTTOM, _WIDTH - _PAD

    def x(seconds: float) -> float:
        return _LEFT + (right - _LEFT) * (seconds - times[0]) / span

    def y(count: float) -> float:
        return floor - (floor - _PAD) * count / top

    def points(layer: list[float]) -> list[str]:
        return [f"{x(t):.1f},{y(count):.1f}" for t, count in zip(times, layer, strict=True)]

    parts = [
        f'<polygon fill="{colour_of(index)}" points="{" ".join(points(above) + points(below)[::-1])}">'
        f"<title>{escape(entry.holder or 'native memory')}</title></polygon>"
        for index, (entry, below, above) in enumerate(
            zip(entries, layers, layers[1:], strict=False)
        )
    ]
    for share in (tick / _TICKS for tick in range(_TICKS + 1)):
        seconds, anchor = times[0] + share * span, "end" if share == 1 else "middle"
        parts += [
            f'<text text-anchor="end" x="{_LEFT - 6}" y="{y(share * top) + 4:.0f}">'
            f"{size(share * top)}</text>",
            f'<text text-anchor="{anchor}" x="{x(seconds):.0f}" y="{floor + 18}">'
            f"{seconds:,.{2 if span < 2 else 1 if span < 20 else 0}f} s</text>",
        ]
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" role="img">'
        f"<title>Memory of the growing holders, by the time since the command began</title>"
        f'{"".join(parts)}<path d="M{_LEFT} {_PAD}V{floor}H{right}"/></svg>'
    )


def colour_of(index: int) -> str:
    return COLOURS[min(index, len(COLOURS) - 1)]


def _at(samples: Sequence[tuple[float, int]], seconds: float) -> float:
    after = bisect.bisect_left(samples, seconds, key=lambda sample: sample[0])
    if after == len(samples) or samples[after][0] == seconds:
        return samples[min(after, len(samples) - 1)][1]
    if after == 0:
        return 0
    (start, low), (end, high) = samples[after - 1], samples[after]
    return low + (high - low) * (seconds - start) / (end - start)
