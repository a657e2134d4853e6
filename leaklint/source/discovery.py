"""Turning the paths that the user named into the files to check."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from leaklint.errors import FileError

_SKIPPED_FOLDERS = frozenset(
    """.eggs .git .hg .ipynb_checkpoints .mypy_cache .nox .pytest_cache .ruff_cache .svn .tox
    __pycache__ __pypackages__ dist-packages node_modules site-packages""".split()
)
_BUILD_FOLDERS = frozenset({"_build", "build", "dist"})


def source_files(
    folder: Path,
    suffixes: tuple[str, ...] = (".py",),
    excluded: Callable[[Path], bool] = lambda path: False,
    on_error: Callable[[FileError], None] = lambda error: None,
) -> Iterator[Path]:
    """The files under a folder, in a fixed order. Links to folders are not followed."""

    def unreadable(error: OSError) -> None:
        on_error(FileError(Path(error.filename), f"cannot be read: {error.strerror}"))

    for parent, folders, files in os.walk(folder, onerror=unreadable):
        inside = [Path(parent, name) for name in sorted(folders)]
        folders[:] = [path.name for path in inside if not (_is_foreign(path) or excluded(path))]
        for name in sorted(files):
            path = Path(parent, name)
            # A link that leads nowhere, or a pipe, is not source.
            if name.lower().endswith(suffixes) and os.path.isfile(path) and not excluded(path):
                yield path


def _is_foreign(folder: Path) -> bool:
    """Whether a folder holds tools' output or other people's code."""
    if folder.name in _BUILD_FOLDERS:
        return not os.path.exists(folder / "__init__.py")
    return folder.name in _SKIPPED_FOLDERS or any(
        os.path.exists(folder / marker) for marker in ("pyvenv.cfg", "conda-meta")
    )
