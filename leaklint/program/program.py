"""The modules that one run can see: loaded on demand, and never executed."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from leaklint.errors import FileError
from leaklint.facts import stored
from leaklint.facts.layout import Layout
from leaklint.facts.link import unlink
from leaklint.facts.nodes import Attribute, Block, Class, Import, Module, Name, Node
from leaklint.facts.parse import lowered, parse
from leaklint.facts.placing import Layouts
from leaklint.findings import Span
from leaklint.models.known import DESCRIBED_PACKAGES
from leaklint.program.file_system import FileSystem, Question
from leaklint.source.cache import Cache
from leaklint.source.environment import Environment, environment_of
from leaklint.source.project import Project

T = TypeVar("T")

#: About 260 bytes each, with their text and what has been worked out from them.
MAX_NODES = 2_000_000
#: A definition, an import, or the targets of an assignment that is not indented.
_BINDING = re.compile(
    r"\n(?:[ \t]*(?:(?:class|def) +\w+|(?:from +\S+ +)?import\b *(?:\([^)]*|.*))|\w[\w, ]*)"
)
_WORD = re.compile(r"\w+|\*")


class Program:
    def __init__(
        self,
        environment: Environment | None = None,
        store: Cache | None = None,
        screens: bool = True,
    ) -> None:
        self.named_environment, self.store, self.screens = (
            environment,
            store or Cache(None),
            screens,
        )
        self.file_system = FileSystem(self.store, {})
        #: The top-level imports that were looked for and not found.
        self.unresolved: set[str] = set()
        #: The least recently used come first.
        self._modules: dict[Path, Module | FileError] = {}
        self._node_count = 0
        #: The names that each dropped module's code uses, between spaces.
        self._used_names: dict[Path, str] = {}
        self._layouts: dict[Module, Layouts] = {}
        self._remembered: dict[Hashable, tuple[Any, set[Question], set[str]]] = {}
        self._environment_of = cache(environment_of)
        self._bound_names = cache(self._names_bound_in)

    def begin_file(self, max_nodes: int = MAX_NODES) -> None:
        """Forget what was asked, and the modules that there is no room for. No node may be in use."""
        self.file_system.asked, self.unresolved = set(), set()
        while self._node_count > max_nodes:
            self._drop(next(iter(self._modules)))

    def substitute(self, texts: dict[Path, str]) -> None:
        """From now on these texts, and no others, stand in for their files."""
        old = self.file_system.substitutes
        if texts != old:
            for path in self._modules.keys() & {*texts, *old}:
                if texts.get(path) != old.get(path):
                    self._drop(path)
            self.file_system = FileSystem(self.store, texts)
            self._remembered.clear()
            self._bound_names.cache_clear()
            self._used_names.clear()

    def load(self, path: Path, is_imported: bool = False) -> Module:
        """The module at an absolute path."""
        self.file_system.asked.add(("file", str(path)))
        project = self.file_system.project(_folder(path))
        known = self._modules.pop(path, None)
        if known is None:
            try:
                text, digest = self.file_system.read(path)
                lower = partial(self._lowered, f"facts {path.suffix} {digest}", is_imported)
                known = parse(path, project.module_name(path), text, lower)
                self._node_count += len(known.nodes)
            except FileError as error:
                known = FileError(*error.args)  # without the frames that raised it
        self._modules[path] = known
        if isinstance(known, FileError):
            raise FileError(*known.args)
        return known

    def load_if_valid(self, path: Path) -> Module | None:
        """For files that were not named: a broken one is only a gap in what is known."""
        try:
            return self.load(path, is_imported=True)
        except FileError:
            return None

    def may_use(self, path: Path, name: str) -> bool:
        """False if a file is known to have the name only in comments, strings and definitions."""
        self.file_system.asked.add(("file", str(path)))
        self.file_system.project(_folder(path))
        return path not in self._used_names or f" {name} " in self._used_names[path]

    def may_bind(self, path: Path, name: str) -> bool:
        """By its text alone: whether a file may give this name to a star import."""
        package, file = self.file_system.project(_folder(path)).package, str(path)
        # Asked this way, the answer outlasts most edits of the hundreds of files that lack the name.
        if package and file not in self.file_system.ask("having", str(package), name):
            return file in self.file_system.ask("having", str(package), "*")
        self.file_system.asked.add(("file", file))
        return not self._bound_names(path).isdisjoint((name, "*"))

    def span(self, node: Node) -> Span:
        # A merge of bindings is in no tree, and has the id of its first.
        return self.layout(node.module.nodes[node.id]).span

    def layout(self, node: Node) -> Layout:
        if node.module not in self._layouts:
            self._layouts[node.module] = Layouts(node.module)
        return self._layouts[node.module].of(node)

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Work on other modules that many files need. Each depends on what it asked."""
        file_system = self.file_system
        if key not in self._remembered:
            outer = file_system.asked, self.unresolved
            file_system.asked, self.unresolved = set(), set()
            try:
                self._remembered[key] = compute(), file_system.asked, self.unresolved
            finally:
                file_system.asked, self.unresolved = outer
        result: T
        result, asked, unresolved = self._remembered[key]
        file_system.asked |= asked
        self.unresolved |= unresolved
        return result

    def project(self, module: Module) -> Project:
        return self.file_system.project(_folder(module.path))

    def is_in_another_package(self, path: Path, own: Project) -> bool:
        """Whether a file belongs to an installed package other than this project."""
        other = self.file_system.project(_folder(path))
        return other.is_installed and (other != own or other.package is None)

    def environment(self, path: Path) -> Environment:
        return self.named_environment or self._environment_of(
            self.file_system.project(_folder(path)).root
        )

    def release_of(self, module: Module) -> str:
        """`snntorch 0.9.1`."""
        root, package = self.project(module).root, module.name.partition(".")[0]
        return str(self.file_system.ask("release", str(root), package))

    def find_module(self, name: str, importer: Module, environment: Environment) -> Path | None:
        """The file, or the folder of a namespace package, that an absolute import names."""
        top, *parts = name.split(".")
        if top in DESCRIBED_PACKAGES or top in sys.stdlib_module_names:
            return None
        package = self.file_system.ask("top", top, _folder(importer.path), str(environment.python))
        if package is None:
            self.unresolved.add(top)
            return None
        return self.find_submodule(package, parts)

    def find_package(self, folder: Path) -> Path:
        """Its `__init__.py`, or the folder itself if it has none."""
        marker: Path | None = self.file_system.ask("inner", "__init__", str(folder))
        return marker or folder

    def find_submodule(self, package: Path, parts: list[str]) -> Path | None:
        found: Path | None = package
        for part in parts:
            is_file = str(found).endswith(".py")
            if found is None or (is_file and found.name != "__init__.py"):
                return None
            found = self.file_system.ask("inner", part, _folder(found) if is_file else str(found))
        return found

    def files_mentioning(self, home: Module, word: str, *hints: str) -> tuple[list[Path], bool]:
        """The other files of a module's project that have a word, less its tests and examples, and
        whether those are all. Where they are too many, they are those that also have a hint.
        """
        found, is_complete = self.file_system.ask("mentions", str(home.path), word, *hints)
        return [*map(_path, found)], is_complete

    def files_using(
        self, home: Module, name: str, hint: str, *family: str
    ) -> tuple[list[Path], bool]:
        """The same, less those in which the name can only be their own.

        `family` are the words with which a file may inherit the name: a class's, or `*`.
        """
        found, is_complete = self.file_system.ask("users", str(home.path), name, hint, *family)
        return [*map(_path, found)], is_complete

    def files_importing(self, home: Module, name: str) -> list[Path] | None:
        """By their text: the scripts and notebooks near a module that may import it, tests too.

        None if there are too many to search.
        """
        found = self.file_system.ask("importers", _folder(home.path), name)
        return None if found is None else [_path(f) for f in found if f != str(home.path)]

    def share_mentioning(self, path: Path, word: str) -> float:
        """Of the files of the package that this file or folder is, or is in."""
        folder = _folder(path) if path.suffix == ".py" else str(path)
        package = self.file_system.project(folder).package
        return float(
            self.file_system.ask("share", str(package), word)
            if package
            else word in self._text(path)
        )

    def _lowered(self, key: str, is_imported: bool, path: Path, text: str) -> Block:
        """A file that is only checked has its result cached, and would seldom need its facts."""
        data = self.store.get(key) if self.screens else None
        if data and (block := stored.from_json(data)):
            return block
        block = lowered(path, text, self.screens)
        if is_imported and self.store and (data := stored.as_json(block)):
            self.store.put(key, data)
        return block

    def _names_bound_in(self, path: Path) -> frozenset[str]:
        lines = " ".join(_BINDING.findall("\n" + self._text(path)))
        return frozenset(map(sys.intern, _WORD.findall(lines)))

    def _text(self, path: Path) -> str:
        try:
            return self.file_system.read(path)[0]
        except FileError:
            return ""

    def _drop(self, path: Path) -> None:
        self._remembered.clear()
        if isinstance(module := self._modules.pop(path), Module):
            self._layouts.pop(module, None)
            self._node_count -= len(module.nodes)
            if path not in self._used_names:
                self._used_names[path] = f" {' '.join(_names_used(module))} "
            unlink(module)


def as_a_base(name: str) -> str:
    """What to ask `may_use` to learn whether a file names a class among the bases of its own."""
    return f"({name})"


def _names_used(module: Module) -> set[str]:
    imported = [(node.member, node.name) for node in module.find(Import) if node.member]
    parts = (part for kind in module.find(Class) for base in kind.bases for part in base.find(Node))
    bases = {part.name for part in parts if isinstance(part, Name | Attribute)}
    bases |= {member for member, alias in imported if alias in bases}
    names = {node.name for node in module.find(Name)} | {member for member, _ in imported}
    return names.union(module.attributes, map(as_a_base, bases))


_path = lru_cache(maxsize=None)(Path)


@cache
def _folder(path: Path) -> str:
    return os.path.dirname(path)
