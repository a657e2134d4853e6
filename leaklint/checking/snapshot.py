"""A copy of a git revision, checked under the working tree's settings and environments."""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from leaklint.checking.settings import Settings, SettingsFinder
from leaklint.source.discovery import SOURCE_SUFFIXES, source_files
from leaklint.source.environment import Environment, environment_with
from leaklint.source.gitignore import GitIgnore
from leaklint.source.revision import Revision


class Snapshot:
    def __init__(self, revision: Revision, folder: Path) -> None:
        """Fill an empty folder. Links, and files that git ignores, are taken as they are now."""
        self._root, self._folder, self._index = revision.root, folder, revision.index()
        root, suffixes = revision.root, (*SOURCE_SUFFIXES, "pyproject.toml")
        git = GitIgnore(root)
        not_ignored = source_files(root, suffixes, lambda name: git.ignores(Path(name)))
        ignored = map(Path, set(source_files(root, suffixes)).difference(not_ignored))
        for path in (path for path in ignored if path not in self._index):
            self.copy_of(path).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(PermissionError):  # nor can it be read in the working tree
                shutil.copyfile(path, self.copy_of(path))
        for link in revision.export(self.copy_of(root), suffixes):
            if link.is_symlink() and not os.path.lexists(copy := self.copy_of(link)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.symlink_to(self._redirected(link))

    def copy_of(self, path: Path) -> Path:
        """Return a path's copy. It repeats the whole path, since outer folders affect findings."""
        return self._folder / path.relative_to(path.anchor)

    def original_of(self, copy: Path) -> Path:
        return self._root.anchor / copy.relative_to(self._folder)

    def changed_files(self) -> set[Path]:
        """Return the paths of the source files that have since been edited or removed."""
        copies = map(Path, source_files(self.copy_of(self._root), SOURCE_SUFFIXES))
        return {
            path
            for path in map(self.original_of, copies)
            if self._index.get(path, True)
            if not (path.is_file() and filecmp.cmp(path, self.copy_of(path), shallow=False))
        }

    def environment(self, original: Environment) -> Environment:
        """Return the same packages, with editable installs of the repository read from the copy."""
        prefix = Path(tempfile.mkdtemp(dir=self._folder))
        return environment_with(map(self._redirected, original.import_roots), prefix)

    def _redirected(self, path: Path) -> Path:
        """Return the copy of what a path leads to, if there is one, and otherwise the path."""
        inside = os.path.relpath(os.path.realpath(path), os.path.realpath(self._root))
        copy = self.copy_of(self._root) / inside
        return copy if os.pardir not in Path(inside).parts and copy.exists() else path


class SnapshotSettings(SettingsFinder):
    """Gives each folder of a snapshot the settings that its original has now."""

    def __init__(self, originals: SettingsFinder, snapshot: Snapshot) -> None:
        self._originals, self._snapshot, self._final = originals, snapshot, {}

    def of(self, folder: Path) -> Settings:
        settings = self._originals.of(self._snapshot.original_of(folder))
        file = settings.file and self._snapshot.copy_of(settings.file)  # patterns start there
        return self._final.setdefault(file, replace(settings, file=file))
