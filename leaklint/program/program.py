"""The modules that one run can see: loaded on demand, and never executed."""

from __future__ import annotations

import os
import sys
from functools import cache, lru_cache
from pathlib import Path

from leaklint.errors import FileError
from leaklint.facts.nodes import Module, Node
from leaklint.facts.parse import locate, parse
from leaklint.findings import Span
from leaklint.frameworks.known import DESCRIBED_PACKAGES
from leaklint.program.texts import ProjectTexts
from leaklint.source.environment import Environment, environment_of
from leaklint.source.project import Project, project_of, speaks_for


class Program:
    def __init__(self, environment: Environment | None = None) -> None:
        self._modules: dict[Path, Module | FileError] = {}
        self._named_environment = environment
        self._environments: dict[Path, Environment] = {}
        #: The top-level imports that were looked for and not found.
        self.unresolved: set[str] = set()
        self._project_of = cache(project_of)
        self._texts = ProjectTexts({})
        self._substitutes: dict[Path, str] = {}
        self._search = cache(_search)
        self._spans = lru_cache(maxsize=32)(locate)

    def load(self, path: Path, text: str | None = None) -> Module:
        """The module at an absolute path. `text` stands in for the file's content."""
        known = self._modules.get(path)
        if known is None or (text is not None and text != getattr(known, "text", None)):
            name = self._project_of(path.parent).module_name(path)
            try:
                known = parse(path, name, self._texts.read(path) if text is None else text)
            except FileError as error:
                known = error
            self._modules[path] = known
        if isinstance(known, FileError):
            raise known
        return known

    def substitute(self, texts: dict[Path, str]) -> None:
        """From now on these texts, and no others, stand in for their files."""
        for path in {*texts, *self._substitutes}:
            if texts.get(path) != self._substitutes.get(path):
                self._modules.pop(path, None)
        self._substitutes, self._texts = texts, ProjectTexts(texts)

    def load_if_valid(self, path: Path) -> Module | None:
        """For files that were not named: a broken one is only a gap in what is known."""
        try:
            return self.load(path)
        except FileError:
            return None

    def text(self, path: Path) -> str:
        """A file's text, or '' if it has none."""
        return self._texts.text(path)

    def span(self, node: Node) -> Span:
        return self._spans(node.module)[node.id]

    def project(self, module: Module) -> Project:
        return self._project_of(module.path.parent)

    def is_in_another_package(self, path: Path, own: Project) -> bool:
        """Whether a file belongs to an installed package other than this project."""
        other = self._project_of(path.parent)
        return other.is_installed and (other != own or other.package is None)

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

    def files_mentioning(self, home: Module, word: str) -> list[Path]:
        """The files of a module's project in which a word stands, less its tests and examples."""
        found = self._texts.files_with(self.project(home), word)
        return [path for path in found if speaks_for(path, home.path)]


def _search(name: str, folders: tuple[Path, ...]) -> Path | None:
    for folder in folders:
        for path in (folder / name / "__init__.py", folder / f"{name}.py"):
            if os.path.isfile(path):
                return path
    return next((folder / name for folder in folders if os.path.isdir(folder / name)), None)
