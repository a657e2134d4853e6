"""Whether a loop may be run again: not if it starts threads, processes or programs."""

from __future__ import annotations

import os
import sys
import sysconfig
import threading
import types

_STARTS = frozenset(
    """_thread.start_new_thread _thread.start_joinable_thread os.fork os.posix_spawn os.system
    subprocess.Popen""".split()
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_PROBE = os.path.dirname(__file__)


class Repeater:
    def __init__(self) -> None:
        #: How many the user's own code has started. A DataLoader's workers are the library's.
        self.starts = 0
        sys.addaudithook(self._audit)

    def allows(self, starts_before: int) -> bool:
        is_main = threading.current_thread() is threading.main_thread()
        return is_main and self.starts == starts_before

    def _audit(self, event: str, arguments: object) -> None:
        # Spawning a process raises no event of its own, but opens a pipe to it.
        if event in _STARTS or (event == "open" and _is_spawning(sys._getframe(1))):
            frame: types.FrameType | None = sys._getframe(1)
            while frame and _is_standard(frame.f_code.co_filename):
                frame = frame.f_back
            file = frame.f_code.co_filename if frame else _PROBE
            self.starts += not (_is_installed(file) or file.startswith(_PROBE))


def _is_spawning(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("multiprocessing.popen_")


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and not _is_installed(file)


def _is_installed(file: str) -> bool:
    return "-packages" + os.sep in file
