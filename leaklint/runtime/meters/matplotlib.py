"""Matplotlib's meter."""

from __future__ import annotations

import sys

from ..meter import Meter


class MatplotlibMeter(Meter):
    def cached(self) -> int:
        pyplot = sys.modules.get("matplotlib.pyplot")
        return len(pyplot.get_fignums()) if pyplot else 0


METER = MatplotlibMeter()
