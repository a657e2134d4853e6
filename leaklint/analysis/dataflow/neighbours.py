"""The modules that can run in one process with a given one."""

from __future__ import annotations

from pathlib import Path

from leaklint.analysis.core.answers import Found, Gap, found
from leaklint.analysis.core.queries import current, once
from leaklint.analysis.infer import imports
from leaklint.facts.nodes import Import, Module

_MAX_MODULES = 80


@once
def modules_run_with(module: Module) -> Found[Module]:
    """Those that import it, directly or not, tests and notebooks too, and all that those import."""
    if imports.is_library(module):
        return found([module], Gap(module, "it is in a package, whose users are not seen"))
    importers, gaps = [module], list[Gap | None]()
    for imported in importers:
        direct = _importers(imported)
        importers += [other for other in direct if other not in importers]
        gaps.append(direct.gap)
        if len(importers) > _MAX_MODULES:
            return found([module], _too_many(module))
    modules = dict.fromkeys(other for importer in importers for other in imports.reach_of(importer))
    return (
        found(modules, *gaps)
        if len(modules) <= _MAX_MODULES
        else found([module], _too_many(module))
    )


def _importers(module: Module) -> Found[Module]:
    program, name = current().program, module.name.rpartition(".")[2]
    candidates = () if module.notebook else program.files_importing(module, name)
    if candidates is None:
        return Found((), _too_many(module))
    importers, gap = [], None
    for path in candidates:
        other = program.load_if_valid(path)
        named = [i for i in other.find(Import) if _names(i, name)] if other else []
        targets = [imports.files_run_by(node) for node in named]
        if other and any(module.path in files for files in targets):
            importers.append(other)
        elif not named or not all(map(_is_accounted_for, named, targets)):
            gap = Gap(module, f"{path.name} may import it")
    return found(importers, gap)


def _names(node: Import, name: str) -> bool:
    is_inside = node.member is None and name in node.module.attributes  # `import a.name`
    return is_inside or name in (*node.source.split("."), node.member)


def _is_accounted_for(node: Import, files: list[Path]) -> bool:
    """One that leads nowhere may lead here, once `sys.path` has been changed."""
    return bool(files) or imports.is_never_read(node)


def _too_many(module: Module) -> Gap:
    return Gap(module, "too many files may use it to read them all")
