"""Forks a copy of the job that the job cannot notice, and that cannot act in the job's name.

`os.fork` would run the job's fork hooks, drop the frames of its other threads, and make a child
that its `wait()` finds. So this makes the system call itself. In the copy, the thread that forked
never runs bytecode again, since that could run one of the job's signal handlers. It starts a new
thread for the work, which also has none of the job's tracers and torch modes, and then sleeps.

From Python 3.14 there is one exception: each call through ctypes runs the job's audit hooks.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import itertools
import operator
import os
import signal
import struct
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from . import COPY_NAME
from .libc import IS_LINUX, LIBC, SET_NAME, THREAD_START, WORD, Reader, array_of

_CLONE = {"x86_64": 56, "aarch64": 220, "riscv64": 220, "ppc64le": 120}
_CLONE_FILES, _CLONE_PARENT, _WAIT_FOR_CLONES = 0x400, 0x8000, 0x40000000
_CLOSE_RANGE, _UNSHARE, _LAST_DESCRIPTOR = 436, 2, 2**31 - 1
_CORE_LIMIT, _MASK_BYTES = 4, 128
#: A copy that the supervisor is no longer there to end ends itself.
_DEADLINE_SECONDS = 120
#: The interpreter's lock: its switch interval, holder, state and count, and then its two pairs of a
#: condition and a mutex.
_LOCK_HEAD, _LOCK_HEAD_BYTES, _LOCK_BYTES, _SEARCHED_BYTES = "QQi", 32, 176, 16_384
#: From Python 3.13, a thread's state has its interpreter here, and then the flags that interrupt it.
_INTERPRETER_OFFSET, _FLAGS_OFFSET = 16, 24

#: Unlike a call through `LIBC`, this releases the interpreter's lock.
_SLEEP = ctypes.CDLL(None).sigsuspend if IS_LINUX else None

CAN_FORK = IS_LINUX and sys.maxsize > 2**32 and os.uname().machine in _CLONE


class Forker:
    def __init__(self, supervisor: int) -> None:
        self._supervisor, self._clone = supervisor, _CLONE[os.uname().machine]
        self._work: Callable[[], None] = int  # type: ignore[assignment]
        self._start = THREAD_START(self._run)
        last = WORD(_LAST_DESCRIPTOR)
        # The copy can then let go of the job's descriptors without ever having had its own.
        self._shares_descriptors = LIBC.syscall(WORD(_CLOSE_RANGE), last, last, WORD(0)) == 0
        self._all_but_the_alarm = array_of(ctypes.c_char, _MASK_BYTES)()
        LIBC.sigfillset(self._all_but_the_alarm)
        LIBC.sigdelset(self._all_but_the_alarm, int(signal.SIGALRM))
        self._lock = _address_of_the_lock()
        self._copies: list[int] = []

    def fork(self, work: Callable[[], None]) -> int | None:
        """Run `work` in a copy, and return the copy's id, or None if the system has no room for one."""
        job, mask = os.getpid(), array_of(ctypes.c_char, _MASK_BYTES)()
        LIBC.pthread_sigmask(int(signal.SIG_BLOCK), None, mask)
        self._work, collects = work, gc.isenabled()
        try:
            copy = self._cloned(mask)
        except BaseException:  # from an audit hook, or from a signal handler that ran within one
            if os.getpid() != job:
                os._exit(0)
            if collects:
                gc.enable()
            LIBC.pthread_sigmask(int(signal.SIG_SETMASK), mask, None)
            raise
        finally:
            self._work = int  # type: ignore[assignment]
        return copy if copy > 0 else None

    def _cloned(self, mask: object) -> int:
        """Make the copy, and return what the system call did. `mask` is this thread's signal mask."""
        # A child with no exit signal is hidden from `wait()`. The supervisor's is not the job's at all.
        flags = _CLONE_PARENT * (os.getppid() == self._supervisor)
        flags |= _CLONE_FILES * self._shares_descriptors
        block = (LIBC.pthread_sigmask, int(signal.SIG_SETMASK), self._all_but_the_alarm, None)
        unblock = (LIBC.pthread_sigmask, int(signal.SIG_SETMASK), mask, None)
        arguments = [tuple(map(WORD, (self._clone, flags, 0, 0, 0, 0)))]
        # These iterators are all C, so no bytecode runs from the first call to the last.
        ids, twins, made = itertools.tee(itertools.starmap(LIBC.syscall, arguments), 3)
        # A signal that came meanwhile is handled right after the last, and its handler may raise.
        noting: Any = map(self._copies.append, made)
        afterwards: Any = map({0: calls(self._calls_in_the_copy())}.get, twins, [calls([unblock])])
        # A collection in the copy would run the finalizers of the job's garbage, which may delete
        # files. Any allocation can start one, so the collector is off from before the copy is made.
        collects, collected = itertools.tee(calls([(gc.isenabled,)]))
        restoring: Any = map({True: calls([(gc.enable,)])}.get, collected, [()])
        before = collects, calls([(gc.disable,)]), calls([block])
        after = noting, map(list, afterwards), map(list, restoring)
        *_, copy, _, _, _ = next(zip(*before, ids, *after))  # noqa: B905
        return int(copy)

    def running(self) -> list[int]:
        """Return the copies that have not ended, oldest first, and reap the others."""
        for copy in list(self._copies):
            if not is_running(copy):
                self._copies.remove(copy)
                with contextlib.suppress(ChildProcessError):
                    if copy > 0:  # or else the fork failed
                        os.waitpid(copy, _WAIT_FOR_CLONES)
        return list(self._copies)

    def _calls_in_the_copy(self) -> list[tuple[Any, ...]]:
        closing = map(WORD, (_CLOSE_RANGE, 0, _LAST_DESCRIPTOR, _UNSHARE))
        stale = (self._lock, _LOCK_BYTES), (_address_of_the_flags(), 1)
        views = (array_of(ctypes.c_char, size).from_address(at) for at, size in stale if at)
        return [
            # Threads that were waiting for the lock are not in the copy, and would never take it.
            # No audit hook may run before they are forgotten, or before the deadline is set.
            *((setattr, view, "raw", bytes(len(view))) for view in views),
            (signal.alarm, _DEADLINE_SECONDS),
            *([(LIBC.syscall, *closing)] if self._shares_descriptors else []),
            (LIBC.prctl, SET_NAME, COPY_NAME.encode(), None, None, None),
            (LIBC.setsid,),
            (LIBC.signal, int(signal.SIGALRM), None),
            (LIBC.pthread_create, ctypes.byref(WORD()), None, self._start, None),
            (_SLEEP, self._all_but_the_alarm),
            (LIBC._exit, 0),
        ]

    def _run(self, _: object) -> None:
        try:
            if not self._shares_descriptors:
                os.closerange(0, os.sysconf("SC_OPEN_MAX"))
            for _ in range(3):  # so that nothing that the job's libraries print lands in a message
                os.open(os.devnull, os.O_RDWR)
            LIBC.setrlimit(_CORE_LIMIT, (WORD * 2)())
            with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
                score.write("1000")
            self._work()
        finally:
            LIBC._exit(0)


def calls(wanted: list[tuple[Any, ...]]) -> Any:
    """Return an iterator that makes each of these calls, given as a function and its arguments."""
    made = [itertools.starmap(function, [arguments]) for function, *arguments in wanted]
    return map(operator.methodcaller("__next__"), made)


def is_running(process: int) -> bool:
    try:
        with open(f"/proc/{process}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2][:1] not in (b"Z", b"X", b"")
    except (FileNotFoundError, ProcessLookupError):
        return False


def _address_of_the_flags() -> int:
    """Return the address of the byte that asks this thread to yield the lock or handle a signal, or 0."""
    if sys.version_info >= (3, 14):
        state = int(LIBC.PyThreadState_Get())
        if WORD.from_address(state + _INTERPRETER_OFFSET).value == LIBC.PyInterpreterState_Get():
            return state + _FLAGS_OFFSET
    return 0


@cache
def _address_of_the_lock() -> int:
    """Return the address of the GIL's conditions and mutexes, or 0 if they are not found."""
    api = LIBC
    api.PyThreadState_Get.restype = api.PyInterpreterState_Get.restype = WORD
    head = struct.pack(_LOCK_HEAD, round(sys.getswitchinterval() * 1e6), api.PyThreadState_Get(), 1)
    runtime = ctypes.addressof(ctypes.c_char.in_dll(api, "_PyRuntime"))
    start = int(api.PyInterpreterState_Get()) if sys.version_info >= (3, 12) else runtime
    offset = Reader([start], _SEARCHED_BYTES).read().find(head)
    return start + offset + _LOCK_HEAD_BYTES if offset >= 0 else 0
