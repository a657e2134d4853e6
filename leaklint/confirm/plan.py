"""From a finding to its experiments, as plain data: what to watch, and what to run to get there."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leaklint.analysis import callers, classes, usage
from leaklint.analysis.session import current
from leaklint.confirm.probe import kinds
from leaklint.confirm.recipe import recipe_for
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Call,
    Function,
    If,
    Loop,
    Module,
    Name,
    Node,
    Subscript,
    With,
)
from leaklint.facts.syntax import describe
from leaklint.frameworks import known
from leaklint.rule import Leak, Watch
from leaklint.source.environment import Environment
from leaklint.source.notebook import Notebook
from leaklint.source.project import Project

_MAX_SCRIPTS = 2
_MAX_CALLERS_FOLLOWED = 200


@dataclass(frozen=True)
class Script:
    path: Path
    project: Project
    notebook: Notebook | None


@dataclass(frozen=True)
class Plan:
    kind: str
    #: The watched expression, for a chain whose root cannot be found.
    label: str
    sites: list[dict[str, Any]]
    #: The loop that the finding says repeats it, as "path:line".
    loop: str | None
    #: The scripts that lead to the finding, likeliest first.
    scripts: list[Script]
    #: What the probe needs to make up a snippet; None if no snippet could reach the line.
    recipe: dict[str, Any] | None
    project: Project
    environment: Environment
    #: Whether the code is torch's. Otherwise the probe imports nothing ahead of it.
    uses_torch: bool
    needs_new_values: bool
    #: After a fix: the loop in which the growth was measured before it.
    grew_in: str | None = None

    @property
    def import_roots(self) -> list[Path]:
        """What a snippet needs on its path."""
        return import_roots(self.project, self.environment)

    @property
    def for_probe(self) -> dict[str, Any]:
        fields = ("kind", "label", "sites", "loop", "uses_torch", "needs_new_values")
        return {name: getattr(self, name) for name in fields}


def import_roots(project: Project, environment: Environment) -> list[Path]:
    # A site-packages put in front of the standard library could shadow it.
    is_on_path = project.is_installed and project.root.resolve() in environment.import_roots
    return [] if is_on_path else [root for root in project.import_roots if root.is_dir()]


def plan_for(leak: Leak) -> Plan | None:
    """To be called in the session that found the leak."""
    if not leak.watches:
        return None
    state, kind = current(), leak.watches[0].kind
    program, loop, watched = state.program, leak.loop, leak.watches[0].node
    is_foreign = usage.uses(leak.node.module, *known.ARRAY_PACKAGES)
    uses_torch = kind not in kinds.BY_ALLOCATOR and (
        usage.uses(leak.node.module, "torch") or not is_foreign
    )
    return Plan(
        kind,
        describe(watched),
        [_site(watch) for watch in leak.watches],
        f"{loop.module.path}:{program.span(loop).line}" if loop else None,
        [
            Script(module.path, program.project(module), module.notebook)
            for module in _scripts_reaching(_first_run(leak.node))
        ],
        recipe_for(_first_run(watched), kind in kinds.PER_INSTANCE)
        if uses_torch and leak.stands_alone and not watched.module.notebook
        else None,
        program.project(watched.module),
        state.environment,
        uses_torch,
        leak.needs_new_values,
    )


def _first_run(node: Node) -> Node:
    """A finding on a function, or on its decorator, shows when its body runs."""
    function = node if isinstance(node, Function) else node.parent
    return function.body if isinstance(function, Function) else node


def _site(watch: Watch) -> dict[str, Any]:
    node, attribute = watch.node, watch.attribute
    # A target cannot be wrapped in a call, so the object that it is set on is taken instead.
    if isinstance(node, Attribute) and node.written:
        attribute, node = node.name, node.value
    elif isinstance(node, Subscript) and node.written:
        node = node.value
    owner = next((a.owner for a in node.ancestors() if isinstance(a, Function) and a.owner), None)
    if owner and attribute and attribute.startswith("__") and not attribute.endswith("__"):
        attribute = f"_{owner.name.lstrip('_')}{attribute}"
    return {
        "path": str(node.module.path),
        "span": current().program.span(node),
        "attribute": attribute,
        "expression": _decorated(node),
        "on_entry": _on_entry(node),
    }


def _on_entry(node: Node) -> dict[str, Any] | None:
    """Where `self` can still be seen if a fix removes the statement."""
    if not classes.class_of_self(node):
        return None
    return {"span": current().program.span(node.module.owners[node]), "expression": describe(node)}


def _decorated(node: Node) -> str | None:
    """How a function's own body can name the function, as its decorators have left it."""
    if not isinstance(node, Function) or node.is_lambda:
        return None
    return f"__class__.__dict__[{node.name!r}]" if node.owner else node.name


def _scripts_reaching(node: Node) -> list[Module]:
    """Running a project's other scripts at random could do anything; only callers are taken."""
    own, program = node.module, current().program
    is_installed = program.project(own).is_installed
    found = [own] if _is_script(own) and not (is_installed and "." in own.name) else []
    pending = [node]
    seen: set[Function] = set()
    while pending and not is_installed and len(seen) < _MAX_CALLERS_FOLLOWED:
        function = (site := pending.pop(0)).scope
        if not isinstance(function, Function):
            found += [site.module] if _is_script(site.module) else []
        elif function not in seen:
            seen.add(function)
            pending += [caller.call for caller in callers.calls_of(function)]
            pending += callers.possible_calls_of(function)
            pending += callers.constructions(function.owner) if function.owner else [function]
    return list(dict.fromkeys(found))[:_MAX_SCRIPTS]


def _is_script(module: Module) -> bool:
    statements = module.body.statements
    if module.notebook:
        return True
    if any(
        isinstance(s, If) and "__name__" in map(describe, s.test.children()) for s in statements
    ):
        return True
    if "." in module.name or module.path.stem in ("__init__", "setup"):
        return module.path.stem == "__main__"
    return any(
        isinstance(s, Loop | With | Call) or (isinstance(s, Assign) and _calls_own_function(s))
        for s in statements
    )


def _calls_own_function(statement: Assign) -> bool:
    bindings = statement.module.bindings
    named = (name.name for call in statement.find(Call) for name in call.find(Name))
    return any(
        isinstance(binding, Function) for name in named for binding in bindings.get(name, ())
    )
