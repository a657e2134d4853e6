"""What imports bind, and which of a project's modules may mention a name."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path

from leaklint.analysis.core.queries import current, give_up, once, once_per_module, query, searched
from leaklint.analysis.core.values import (
    NOTHING,
    UNKNOWN,
    Foreign,
    Package,
    Value,
    join,
)
from leaklint.analysis.infer import variables
from leaklint.facts.nodes import (
    Class,
    Function,
    Import,
    Module,
    Node,
    Scope,
)
from leaklint.facts.syntax import is_deleted
from leaklint.models.known import DESCRIBED_PACKAGES, canonical


@query(unknown=UNKNOWN, on_cycle=NOTHING)
def imported(node: Import) -> Value:
    source = _source(node)
    if node.member is None:
        return (source,)
    if isinstance(source, Foreign):
        return (Foreign(canonical(f"{source.name}.{node.member}")),)
    return package_member(source, node.member) or UNKNOWN


@query(unknown=UNKNOWN, on_cycle=NOTHING)
def package_member(package: Package, name: str) -> Value:
    """Nothing, if the package has no such member."""
    if described := _described(package, name):
        return (described,)
    module = module_of(package)
    submodule = current().program.find_submodule(package.path, [name])
    is_searched = module is not None and (name in module.bindings or submodule is None)
    found = global_value(module, name) if module and is_searched else NOTHING
    if found and found != UNKNOWN:
        return found
    return (Package(submodule),) if submodule else found


def _described(package: Package, name: str) -> Foreign | None:
    """A model stands in for an installed class, so that findings are the same without it."""
    state = current()
    own, folder = state.program.project(state.module), str(package.path.parent)
    if not state.program.is_in_another_package(package.path, own):
        return None
    dotted = f"{state.program.file_system.project(folder).module_name(package.path)}.{name}"
    is_known = state.models.is_unread(dotted)
    return Foreign(dotted) if is_known else None


@query(unknown=UNKNOWN, on_cycle=NOTHING)
def global_value(module: Module, name: str) -> Value:
    bindings = [b for b in module.bindings.get(name, ()) if not is_deleted(b)]
    if bindings:
        return join(variables.bound_value(binding) for binding in bindings)
    for source in map(_source, _star_imports(module)):
        if isinstance(source, Package) and (found := _starred_member(source, name)):
            return found
    return NOTHING


def foreign_star_member(module: Module, name: str) -> Value:
    """A name that nothing else binds, taken to come from `from torch.nn import *` or the like."""
    sources = [s for s in map(_source, _star_imports(module)) if isinstance(s, Foreign)]
    return (Foreign(canonical(f"{sources[0].name}.{name}")),) if len(sources) == 1 else UNKNOWN


def defining_module(module: Scope, name: str) -> tuple[Scope, str]:
    """Where a variable was first bound, and under which name, past any re-exports."""
    seen = set()
    while (module, name) not in seen:
        seen.add((module, name))
        bindings = module.bindings.get(name) or _star_imports(module)
        for binding in bindings:
            if not isinstance(binding, Import) or binding.member is None:
                return module, name
            source, member = _source(binding), name if binding.name == "*" else binding.member
            is_variable = isinstance(source, Package) and not current().program.find_submodule(
                source.path, [member]
            )
            has_it = isinstance(source, Package) and is_variable and _starred_member(source, member)
            if isinstance(source, Package) and has_it and (origin := module_of(source)):
                module, name = origin, member
                break
    return module, name


def module_of(package: Package) -> Module | None:
    return current().program.load_if_valid(package.path) if package.path.suffix == ".py" else None


@query(unknown=())
def modules_mentioning(home: Module, word: str, *hints: str) -> tuple[Module, ...]:
    """`home`, and the modules of its project that have the word in their code.

    When those are too many, the search is given up for all but the ones that also have a hint.
    """
    return _loaded(home, word, *current().program.files_mentioning(home, word, *hints))


@query(unknown=())
def modules_using(home: Module, name: str, use: str = "") -> tuple[Module, ...]:
    """`home`, and the modules that may import one of its globals. `use`: a name that they read."""
    program, hint = current().program, home.name.rpartition(".")[2]
    paths, is_complete = program.files_using(home, name, hint, "*")
    return _loaded(
        home, name, [p for p in paths if not use or program.may_use(p, use)], is_complete
    )


def modules_using_member(family: list[Class], name: str) -> tuple[Module, ...]:
    """Those that may use an attribute of the first of these classes, or of the others under it."""
    home, names = family[0].module, [definition.name for definition in family]
    return _loaded(home, name, *current().program.files_using(home, name, names[0], *names))


def _loaded(home: Module, word: str, paths: list[Path], is_complete: bool) -> tuple[Module, ...]:
    modules = {path: current().program.load_if_valid(path) for path in paths}
    broken = [path.name for path, module in modules.items() if module is None]
    if broken or not is_complete:
        named = [*home.bindings.get(word, ()), *home.attributes.get(word, ())]
        named += (function for function in home.find(Function) if function.name == word)
        why = f"{broken[0]} cannot be read" if broken else "too many files have that name"
        give_up(named[0] if named else home, f"not every use of `{word}` was seen: {why}")
    return (home, *filter(None, modules.values()))


def all_modules_mentioning(home: Module, word: str) -> tuple[Module, ...] | None:
    """For an edit, which must see every use: None if not all were read."""
    modules = searched(modules_mentioning, home, word)
    return None if modules.gap else modules.items


@once
def reach_of(module: Module) -> list[Module]:
    """A module, and all those of its project that it imports, directly or not."""
    program = current().program
    own, found = program.project(module), {module: None}
    for importer in (pending := [module]):
        for path in (path for node in importer.find(Import) for path in files_run_by(node)):
            other = None if program.is_in_another_package(path, own) else module_of(Package(path))
            if other and other not in found:
                found[other] = None
                pending.append(other)
    return pending


def is_never_read(node: Import) -> bool:
    """Whether it is of the standard library, or of a package that a model describes."""
    top = node.source.partition(".")[0]
    return not node.level and (top in DESCRIBED_PACKAGES or top in sys.stdlib_module_names)


def files_run_by(node: Import) -> list[Path]:
    """The module or package that it names, and then those inside that it may also import."""
    source, find = _source(node), current().program.find_submodule
    if not isinstance(source, Package):
        return []
    # The facts keep only the `a` of `import a.b`, and its `b` is read as an attribute.
    names: Iterable[str] = [node.member] if node.member else node.module.attributes
    found = [source.path]
    for package in found:
        inner = (find(package, [name]) for name in names)
        found += [path for path in inner if path and path not in found]  # `__init__` is itself
        names = () if node.member else names
    return found


def local_names(module: Module, name: str) -> list[str]:
    """A name, and those under which the module imports it."""
    return [name, *_aliases(module).get(name, ())]


@once_per_module
def _aliases(module: Module) -> dict[str, list[str]]:
    aliases: dict[str, list[str]] = {}
    for node in module.find(Import):
        if node.member and node.member != node.name:
            aliases.setdefault(node.member, []).append(node.name)
    return aliases


def _star_imports(module: Scope) -> list[Import]:
    stars: list[Node] = module.bindings.get("*", [])
    return [node for node in reversed(stars) if isinstance(node, Import)]


def _starred_member(package: Package, name: str) -> Value:
    # A large package may star-import hundreds of files; most cannot have the name.
    module = module_of(package) if current().program.may_bind(package.path, name) else None
    return global_value(module, name) if module else NOTHING


def _source(node: Import) -> Package | Foreign:
    state, module = current(), node.module
    parts = node.source.split(".") if node.source else []
    path: Path | None = None
    if not node.level:
        path = state.program.find_module(node.source, module, state.environment)
    elif node.level <= len(module.path.parents):
        package = module.name.split(".") + ([""] if module.path.stem == "__init__" else [])
        if package[0] not in DESCRIBED_PACKAGES:
            outer = state.program.find_package(module.path.parents[node.level - 1])
            path = state.program.find_submodule(outer, parts)
        parts = [*package[: -node.level], *parts]
    return Package(path) if path else Foreign(".".join(parts))


def is_library(module: Module) -> bool:
    """Whether it is in a package that others install, and so may use in any way."""
    project = current().program.project(module)
    return module.notebook is None and project.package is not None and not project.is_application
