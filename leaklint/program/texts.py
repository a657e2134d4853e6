"""Searching a project's text for a word, which is far cheaper than parsing it."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from leaklint.errors import FileError
from leaklint.source.project import Project
from leaklint.source.text import read_source

_WORD = re.compile(r"\w+")
# Indexing a project costs about as much as scanning it for this many words.
_SCANS_BEFORE_INDEXING = 60


class ProjectTexts:
    def __init__(self, substitutes: Mapping[Path, str]) -> None:
        self._substitutes = substitutes
        self._scans: Counter[Project] = Counter()
        self._files = cache(Project.files)
        self.text = cache(self._text)
        self._index = cache(self._build_index)
        self.files_with = cache(self._search)

    def _search(self, project: Project, word: str) -> list[Path]:
        self._scans[project] += 1
        if self._scans[project] > _SCANS_BEFORE_INDEXING:
            return self._index(project).get(word, [])
        # The literal comes first, so that the engine can skip to it.
        pattern = re.compile(rf"{re.escape(word)}(?!\w)(?<!\w.{{{len(word)}}})")
        return [path for path in self._files(project) if pattern.search(self.text(path))]

    def _build_index(self, project: Project) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        for path in self._files(project):
            for word in set(_WORD.findall(self.text(path))):
                index.setdefault(sys.intern(word), []).append(path)
        return index

    def read(self, path: Path) -> str:
        return self._substitutes[path] if path in self._substitutes else read_source(path)

    def _text(self, path: Path) -> str:
        try:
            return self.read(path)
        except FileError:
            return ""
