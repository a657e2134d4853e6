"""Tells leaklint when the time limit runs: not while a framework is being imported."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from .importing import around_import
from .messages import Channel, Clock

#: Every optimizer imports the second.
_SLOW_IMPORTS = ("torch", "torch._dynamo", "tensorflow", "keras", "jax")


def start(channel: Channel) -> None:
    depth = 0

    def change_depth(by: int) -> None:
        nonlocal depth
        depth += by
        channel.send(Clock(is_running=not depth, time=time.time()))

    @contextlib.contextmanager
    def stopped() -> Iterator[None]:
        change_depth(1)
        try:
            yield
        finally:
            change_depth(-1)

    for package in _SLOW_IMPORTS:
        around_import(package, stopped)
    change_depth(0)
