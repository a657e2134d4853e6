"""Reports go to standard output, and everything else to standard error."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from leaklint.report.terminal import printable


def write(report: str, stream: TextIO | None = None) -> None:
    if report:
        with _until_closed(stream := stream or sys.stdout):
            print(report, file=stream, flush=True)


def write_bytes(data: bytes) -> None:
    with _until_closed(sys.stdout):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def tell(message: str) -> None:
    erasure = "\r\x1b[K" if sys.stderr.isatty() else ""  # of a progress bar
    write(erasure + printable(message), sys.stderr)


@contextmanager
def _until_closed(stream: TextIO) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
