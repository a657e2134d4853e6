"""A failure inside the probe stops the measuring, and never reaches the user's code."""

from __future__ import annotations

import contextlib
import signal
import traceback
from collections.abc import Callable


def contain(error: Exception, report: Callable[[Exception], None]) -> None:
    """For an `except` block. What the user's own signal handler has raised is theirs, and goes on."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    unwrapped = (getattr(handler, "func", handler) for handler in handlers)
    codes = {getattr(handler, "__code__", None) for handler in unwrapped}
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error
    with contextlib.suppress(Exception):  # a full disk, say
        report(error)
