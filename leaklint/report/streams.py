"""Reports go to standard output, and everything else to standard error."""

from __future__ import annotations

import os
import sys
from typing import TextIO

from leaklint.report.terminal import printable


def write(report: str) -> None:
    if report:
        _print(report, sys.stdout)


def tell(message: str) -> None:
    _print(printable(message), sys.stderr)


def _print(text: str, stream: TextIO) -> None:
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
