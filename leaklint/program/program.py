"""The modules that one run can see: loaded on demand, and never executed."""

from __future__ import annotations

import os
import re
import sys
from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path

from leaklint.errors import FileError
from leaklint.facts.nodes import Module, Node
from leaklint.facts.parse import locate, parse
from leaklint.findings import Span
from leaklint.frameworks import DESCRIBED_PACKAGES
from leaklint.source.environment import Environment, environment_of
from leaklint.source.project import Project, is_test, project_of
from leaklint.source.text import read_source

_WORD = re.compile(r"[^\W\d]\w*")


class Program:
    def __init__(self, environment: Environment | None = None) -> None:
        self._modules: dict[Path, Module | FileError] = {}
        self._named_environment = environment
        self._environments: dict[Path, Environment] = {}
        #: The top-level imports that were looked for and not found.
        self.unresolved: set[str] = set()
        self._project_of = cache(project_of)
        self._words_of = cache(_words_of)
        self._word_index = cache(self._build_word_index)
        self._search = cache(_search)
        self._spans = lru_cache(maxsize=32)(locate)

    def load(self, path: Path, text: str | None = None) -> Module:
        """The module at an absolute path. `text` stands in for the file's content."""
        known = self._modules.get(path)
        if known is None or (text is not None and text != getattr(known, "text", None)):
            name = self._project_of(path.parent).module_name(path)
            try:
                known = parse(path, name, read_source(path) if text is None else text)
            except FileError as error:
                known = error
            self._modules[path] = known
        if isinstance(known, FileError):
            raise known
        return known

    def load_if_valid(self, path: Path) -> Module | None:
        """For files that were not named: a broken one is only a gap in what is known."""
        try:
            return self.load(path)
        except FileError:
            return None

    def span(self, node: Node) -> Span:
        return self._spans(node.module)[node.id]

    def project(self, module: Module) -> Project:
        return self._project_of(module.path.parent)

    def is_test(self, module: Module) -> bool:
        return is_test(module.path, self.project(module))

    def environment(self, module: Module) -> Environment:
        root = self.project(module).root
        if root not in self._environments:
            found = self._named_environment or environment_of(root)
            known = (other for other in self._environments.values() if other == found)
            self._environments[root] = next(known, found)
        return self._environments[root]

    @property
    def environments(self) -> list[Environment]:
        return list(dict.fromkeys(self._environments.values()))

    def find_module(self, name: str, importer: Module, environment: Environment) -> Path | None:
        """The file, or the folder of a namespace package, that an absolute import names."""
        top = name.partition(".")[0]
        if top in DESCRIBED_PACKAGES or top in sys.stdlib_module_names:
            return None
        roots = (*self.project(importer).import_roots, *environment.import_roots)
        package = self._search(top, roots)
        if package is None:
            self.unresolved.add(top)
            return None
        return self.find_submodule(package, name.split(".")[1:])

    def find_submodule(self, package: Path, parts: list[str]) -> Path | None:
        found: Path | None = package
        for part in parts:
            if found is None or (found.suffix == ".py" and found.name != "__init__.py"):
                return None
            found = self._search(part, (found.parent if found.suffix == ".py" else found,))
        return found

    def files_mentioning(self, project: Project, word: str) -> list[Path]:
        """The project's files, other than its tests, in whose text this word stands."""
        return self._word_index(project).get(word, [])

    def _build_word_index(self, project: Project) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in project.files():
            if not is_test(path, project):
                for word in self._words_of(path):
                    index[word].append(path)
        return index


def _words_of(path: Path) -> tuple[str, ...]:
    try:
        return tuple(map(sys.intern, set(_WORD.findall(read_source(path)))))
    except FileError:
        return ()


def _search(name: str, folders: tuple[Path, ...]) -> Path | None:
    for folder in folders:
        for path in (folder / name / "__init__.py", folder / f"{name}.py"):
            if os.path.isfile(path):
                return path
    return next((folder / name for folder in folders if os.path.isdir(folder / name)), None)
