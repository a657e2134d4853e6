"""Every question that checking asks of the file system.

Each is noted, so that a cached result can be tested by asking its questions again.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from leaklint.errors import FileError
from leaklint.program.words import WordIndex
from leaklint.source.cache import Cache
from leaklint.source.discovery import source_files
from leaklint.source.environment import Environment, installed_release
from leaklint.source.project import Project, project_of, speaks_for
from leaklint.source.text import decoded, digest, read_bytes

#: The name of a kind of question, and its arguments.
Question = tuple[str, ...]
#: The files to read, and whether they are all that were found.
Search = tuple[tuple[str, ...], bool]

# A name found in more source than this is too common to be worth parsing all of it for.
_MAX_BYTES_SEARCHED = 1_000_000
#: The files nearest to the top of a package, as far as their imports go.
_FILES_SAMPLED, _BYTES_SAMPLED = 40, 8_000
_DIGEST_LENGTH = 64
_MAX_FILES_SCANNED = 5_000
#: A statement, a magic, a call or a setting that may load the module of this name.
_IMPORT = (
    rb"(?m)(?:(?:^|[;:\"]|\\n)[ \t]*(?:from|import)\b(?:[\w., \t]|\\\n)*(?:\([^)]*)?"
    rb"|(?:%%run|import_module|__import__|run_path|run_module|from_file_location).*)\b%s\b"
)


class FileSystem:
    def __init__(self, store: Cache, substitutes: dict[Path, str]) -> None:
        self.substitutes = substitutes
        self.asked: set[Question] = set()
        self._answers: dict[Question, Any] = {}
        #: Short forms of the answers, by their questions as `written` has them.
        self._spelled: dict[str, str] = {}
        self._kinds: dict[str, Callable[..., Any]] = {
            "file": self._file,
            "project": lambda folder: project_of(Path(folder)),
            "top": self._top,
            "inner": self._inner,
            "mentions": self._mentions,
            "users": self._users,
            "importers": self._importers,
            "having": self._having,
            "share": self._share,
            "release": lambda root, package: installed_release(Path(root), package),
        }
        self._listing = cache(_listing)
        self._import_roots = cache(lambda python: Environment(Path(python), "").import_roots)
        self._files_under = cache(lambda folder: tuple(source_files(folder)))
        self._store = store
        self._indexes: dict[object, WordIndex] = {}

    def ask(self, *question: str) -> Any:
        self.asked.add(question)
        return self._answer(question)

    def fingerprint(self, questions: Iterable[str]) -> str:
        spelled = self._spelled
        answers = [spelled.get(question) or self._spell(question) for question in questions]
        return hashlib.sha256("".join(answers).encode(errors="backslashreplace")).hexdigest()

    def project(self, folder: str) -> Project:
        found: Project = self.ask("project", folder)
        return found

    def index(self, project: Project) -> WordIndex:
        """Each folder of scripts in a repository is a project, but all have the same files."""
        if project not in self._indexes:
            files, home = project.files(self._files_under), project.home
            owner = home if home and len(files) == len(self._files_under(home)) else project
            if owner not in self._indexes:
                self._indexes[owner] = WordIndex(str(owner), files, self._store, self.substitutes)
            self._indexes[project] = self._indexes[owner]
        return self._indexes[project]

    def read(self, path: Path) -> tuple[str, str]:
        """A file's text, and the digest of its content."""
        question, substitute = ("file", str(path)), self.substitutes.get(path)
        self.asked.add(question)
        data = read_bytes(path) if substitute is None else substitute.encode(errors="replace")
        content = hashlib.sha256(data).hexdigest()
        if self._answers.setdefault(question, content) != content:
            self._spelled[written(question)] = (
                "changed during the run"  # which no later run will find
            )
        return decoded(path, data) if substitute is None else substitute, content

    def _answer(self, question: Question) -> Any:
        if question not in self._answers:
            self._answers[question] = self._kinds[question[0]](*question[1:])
        return self._answers[question]

    def _spell(self, question: str) -> str:
        answer = str(self._answer(tuple(question.split("\0"))))
        spelled = self._spelled[question] = (
            digest(answer) if len(answer) > _DIGEST_LENGTH else answer
        ) + "\n"
        return spelled

    def _file(self, name: str) -> str:
        path = Path(name)
        try:
            text = self.substitutes.get(path)
            data = read_bytes(path) if text is None else text.encode(errors="replace")
        except FileError as error:
            return error.cause
        return hashlib.sha256(data).hexdigest()

    def _top(self, name: str, folder: str, python: str) -> Path | None:
        roots = (*self._answer(("project", folder)).import_roots, *self._import_roots(python))
        # A script that lies in a package still imports its neighbours by their bare names.
        return self._search(name, [*map(str, roots), folder])

    def _inner(self, name: str, folder: str) -> Path | None:
        return self._search(name, [folder])

    def _search(self, name: str, folders: list[str]) -> Path | None:
        """A package or module, or else the folder of a namespace package."""
        for folder in folders:
            for first, *rest in ((name, "__init__.py"), (f"{name}.py",)):
                path = os.path.join(folder, first, *rest) if first in self._listing(folder) else ""
                if path and os.path.isfile(path):
                    return Path(path)
        inside = (os.path.join(f, name) for f in folders if name in self._listing(f))
        return next((Path(path) for path in inside if os.path.isdir(path)), None)

    def _mentions(self, home: str, word: str, *hints: str) -> Search:
        index = self.index(self._answer(("project", os.path.dirname(home))))
        return _narrowed(index.files_with(word), hints, home, index)

    def _users(self, home: str, name: str, hint: str, *family: str) -> Search:
        index = self.index(self._answer(("project", os.path.dirname(home))))
        inheriting = (index.files_with(name) & index.files_with(word) for word in family)
        return _narrowed(index.files_with(f".{name}").union(*inheriting), [hint], home, index)

    def _importers(self, folder: str, name: str) -> tuple[str, ...] | None:
        project = self._answer(("project", folder))
        top = project.home or project.root
        files = list(islice(source_files(top, (".py", ".ipynb")), _MAX_FILES_SCANNED + 1))
        if len(files) > _MAX_FILES_SCANNED:
            return None
        pattern = re.compile(_IMPORT % re.escape(os.fsencode(name)))
        return tuple(path for path in files if pattern.search(_content(path)))

    def _having(self, folder: str, word: str) -> dict[str, None]:
        """A dict, to be both searched and spelled the same way every time."""
        return dict.fromkeys(sorted(self.index(self._answer(("project", folder))).files_with(word)))

    def _share(self, folder: str, word: str) -> float:
        sample = list(islice(source_files(Path(folder)), _FILES_SAMPLED))
        found = sum(word.encode() in _content(path, _BYTES_SAMPLED) for path in sample)
        return round(found / max(len(sample), 1), 2)


def written(question: Question) -> str:
    return "\0".join(question)


def _narrowed(paths: frozenset[str], hints: Iterable[str], home: str, index: WordIndex) -> Search:
    if (found := _few_enough(paths, home, index)) is not None:
        return found, True
    hinted = frozenset(path for hint in hints for path in paths & index.files_with(hint))
    return _few_enough(hinted, home, index) or (), False


def _few_enough(paths: frozenset[str], home: str, index: WordIndex) -> tuple[str, ...] | None:
    found, size, folder = [], 0, os.path.dirname(home)
    for path in paths:
        if path != home and speaks_for(path, folder):
            found.append(path)
            size += index.sizes[path]
            if size > _MAX_BYTES_SEARCHED:
                return None
    return tuple(sorted(found, key=lambda path: path.split(os.sep)))


def _content(path: str, size: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(size)
    except OSError:
        return b""


def _listing(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except (OSError, ValueError):
        return frozenset()
