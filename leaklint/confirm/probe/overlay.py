"""Redirects Python's file writes into a scratch folder, while reads still see the user's files.

Every path has a shadow under the scratch folder. Writes go to the shadow, and reads take the shadow
if there is one. The working folder is itself a shadow, which also catches native code that writes
to a relative path.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import pathlib
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import Any

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_ACCESSOR_NAMES = (
    "open stat lstat readlink listdir scandir chmod mkdir unlink rmdir rename replace".split()
)
_real: dict[str, Any] = {"open": builtins.open, "stat": os.stat, "mkdir": os.mkdir}


class Overlay:
    def __init__(self, scratch: str, working_folders: Sequence[str]) -> None:
        self._scratch = os.path.join(os.path.realpath(scratch), "")
        self._shadows = os.path.join(self._scratch, "files")
        self._working_folders = working_folders

    def is_free(self, path: str) -> bool:
        """Whether an absolute path may be written for real."""
        inside = os.path.join(path, "")
        is_a_device = inside.startswith(("/dev/", "/proc/")) and not inside.startswith("/dev/shm/")
        return inside.startswith(self._scratch) or is_a_device or path == os.devnull

    def _original(self, path: str) -> str:
        inside = os.path.join(path, "").startswith(self._shadows + os.sep)
        return (path[len(self._shadows) :] or os.sep) if inside else path

    def _shadow(self, path: str) -> str:
        return path if self.is_free(path) else self._shadows + os.path.splitdrive(path)[1]

    def for_reading(self, named: Any) -> Any:
        path = os.path.abspath(os.fsdecode(named))
        shadow, original = self._shadow(path), self._original(path)
        if _kind(shadow) not in (None, stat.S_IFDIR) or (_kind(shadow) and not _kind(original)):
            return shadow
        if original == path:
            return named
        relative = os.path.relpath(original, self._working_folders[0])
        elsewhere = (os.path.join(folder, relative) for folder in self._working_folders[1:])
        return next(filter(_kind, (original, *elsewhere)), named)

    def for_writing(self, named: Any, keep_content: bool = False) -> str:
        shadow = self._shadow(os.path.abspath(os.fsdecode(named)))
        _make_folders(os.path.dirname(shadow))
        if (
            keep_content
            and not _kind(shadow)
            and _kind(source := self.for_reading(named)) == stat.S_IFREG
        ):
            with _real["open"](source, "rb") as old, _real["open"](shadow, "wb") as new:
                shutil.copyfileobj(old, new)
        return shadow

    def install(self) -> None:
        start = self.for_writing(self._working_folders[0])
        _make_folders(start)
        os.chdir(start)
        builtins.open = _patch(io, "open", self._opened)
        _patch(os, "open", self._opened_raw)
        for name in ("stat", "lstat", "access", "readlink"):
            _patch(os, name, lambda real, path, *a, **k: real(self.for_reading(path), *a, **k))
        for name in ("chmod", "utime", "truncate"):
            _patch(
                os, name, lambda real, path, *a, **k: real(self.for_writing(path, True), *a, **k)
            )
        for owner, name in ((os, "remove"), (os, "unlink"), (os, "rmdir"), (shutil, "rmtree")):
            _patch(owner, name, self._removed)
        for name in ("rename", "replace"):
            _patch(os, name, self._renamed)
        _patch(os, "mkdir", lambda real, path, *a, **k: real(self.for_writing(path), *a, **k))
        _patch(os, "chdir", self._entered)
        _patch(
            os,
            "listdir",
            lambda real, path: sorted({n for f in self._layers(path) for n in real(f)}),
        )
        _patch(os, "scandir", lambda real, path: _Entries(real, self._layers(path)))
        # Python 3.10's pathlib took its own references to these when it was imported.
        accessor = getattr(pathlib, "_NormalAccessor", None)
        for name in _ACCESSOR_NAMES:
            if hasattr(accessor, name):
                is_io = name == "open" and getattr(accessor, name) is _real["open"]
                setattr(accessor, name, staticmethod(getattr(io if is_io else os, name)))

    def cover_torch(self) -> None:
        """It opens its files natively."""
        import torch

        scripted = (torch._C.ScriptModule, torch._C.ScriptFunction)
        for owner in (torch, torch.serialization, torch.jit, *scripted):
            _patch_saver(owner, "save", self.for_writing)

    def _opened(self, real: Any, path: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener"):  # it calls os.open itself
            return real(path, mode, *args, **kwargs)
        writes = not set(mode).isdisjoint("wax+")
        target = self.for_writing(path, "w" not in mode) if writes else self.for_reading(path)
        return real(target, mode, *args, **kwargs)

    def _opened_raw(self, real: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        if flags & WRITE_FLAGS:
            return real(self.for_writing(path, not flags & os.O_TRUNC), flags, *args, **kwargs)
        return real(self.for_reading(path), flags, *args, **kwargs)

    def _removed(self, real: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        shadow = self._shadow(os.path.abspath(os.fsdecode(path)))
        if _kind(shadow) or not _kind(self.for_reading(path)):
            real(shadow, *args, **kwargs)

    def _renamed(self, real: Any, source: Any, target: Any, **kwargs: Any) -> None:
        real(self.for_writing(source, True), self.for_writing(target), **kwargs)

    def _entered(self, real: Any, path: Any) -> None:
        _real["stat"](self.for_reading(path))
        _make_folders(shadow := self.for_writing(path))
        real(shadow)

    def _layers(self, named: Any) -> list[Any]:
        original = self.for_reading(named)
        shadow = self._shadow(os.path.abspath(os.fsdecode(named)))
        return [original, shadow] if _kind(shadow) and original != shadow else [original]


class _Entries:
    """What `os.scandir` gives, over several folders."""

    def __init__(self, scandir: Any, folders: list[Any]) -> None:
        entries = {entry.name: entry for folder in folders for entry in scandir(folder)}
        self._entries = iter(entries.values())

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def close(self) -> None:
        pass


class _Redirected:
    """Stands in for a builtin function. Like one, it does not bind when stored on a class."""

    def __init__(self, real: Any, redirected: Callable[..., Any]) -> None:
        functools.update_wrapper(self, real)
        self._real, self._redirected = real, redirected

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not args:
            named = [key for key in ("file", "path", "src") if key in kwargs]
            args = (kwargs.pop(named[0]) if named else ".",)
            args += (kwargs.pop("dst"),) if "dst" in kwargs else ()
        is_relative = any(key.endswith("dir_fd") and kwargs[key] is not None for key in kwargs)
        if is_relative or not isinstance(args[0], (str, bytes, os.PathLike)):
            return self._real(*args, **kwargs)
        return self._redirected(self._real, *args, **kwargs)


def _patch(owner: Any, name: str, redirected: Callable[..., Any]) -> Any:
    real = getattr(owner, name)
    patched = _Redirected(real, redirected)
    setattr(owner, name, patched)
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if real in supported:
            supported.add(patched)
    return patched


def _patch_saver(owner: Any, name: str, redirect: Callable[[Any], str]) -> None:
    real = getattr(owner, name)

    @functools.wraps(real)
    def save(obj: Any, f: Any = None, *args: Any, **kwargs: Any) -> Any:
        f = kwargs.pop("filename", f)
        return real(obj, redirect(f) if isinstance(f, (str, os.PathLike)) else f, *args, **kwargs)

    setattr(owner, name, save)


def _kind(path: Any) -> int | None:
    try:
        return stat.S_IFMT(_real["stat"](path).st_mode)
    except (OSError, ValueError):
        return None


def _make_folders(path: str) -> None:
    if not _kind(path):
        _make_folders(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            _real["mkdir"](path)
