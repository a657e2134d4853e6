"""Turns what a rule yields into a finding: plain data, with places in the user's own file."""

from __future__ import annotations

from pathlib import Path

from leaklint.facts.nodes import Attribute, Call, Class, Function, Module, Name, Node
from leaklint.findings import Finding, Fix, Related, Severity, Span
from leaklint.fix.editor import CannotEdit
from leaklint.program.program import Program
from leaklint.rule import Leak, Rule
from leaklint.source.text import digest

UNUSED_NOQA = "LK001"
_MAX_RELATED = 5


def finding_of(rule: Rule, leak: Leak, program: Program) -> Finding:
    module = leak.node.module
    span = program.span(leak.node)
    related: dict[tuple[Path, int], Related] = {}
    for node, message in leak.evidence:
        if node is None:
            continue
        other = program.span(node)
        place = (node.module.path, other.line)
        if place != (module.path, span.line) and place not in related:
            cell, shown = _in_cell(node.module, other)
            related[place] = Related(node.module.path, shown, message, cell)
    cell, shown = _in_cell(module, span)
    names, kept = _names(leak.node), leak.stored_at
    return Finding(
        rule.code,
        rule.name,
        leak.severity or rule.severity,
        module.path,
        shown,
        leak.message,
        leak.help,
        tuple(related.values())[:_MAX_RELATED],
        _source(module, span.line),
        cell=cell,
        scope=scope_of(leak.node),
        fingerprint=_digest(names),
        names=names,
        fix=_fix(leak),
        missing_link=leak.missing_link,
        stored_at=(str(kept.module.path), scope_of(kept), _digest(_names(kept))) if kept else (),
    )


def scope_of(node: Node) -> str:
    scopes = [outer.name for outer in node.ancestors() if isinstance(outer, Function | Class)]
    return ".".join(reversed(scopes)) or "<module>"


def _fix(leak: Leak) -> Fix | None:
    try:
        return leak.repair() if leak.repair else None
    except CannotEdit:
        return None


def unused_noqa(module: Module, span: Span, code: str) -> Finding:
    cell, shown = _in_cell(module, span)
    return Finding(
        UNUSED_NOQA,
        "unused-noqa",
        Severity.WARNING,
        module.path,
        shown,
        f"this `noqa` for {code} silences nothing",
        f"remove {code} from the comment",
        source=_source(module, span.line),
        cell=cell,
        fingerprint=_digest(code),
    )


def _in_cell(module: Module, span: Span) -> tuple[int | None, Span]:
    if module.notebook is None:
        return None, span
    cell, line = module.notebook.place(span.line)
    return cell, span.shifted(line - span.line)


def _source(module: Module, line: int) -> str:
    return module.notebook.written[line - 1] if module.notebook else module.lines[line - 1]


def _names(node: Node) -> str:
    """Return the names in the flagged code, in order: layout, comments and constants do not count.

    Baselines store a digest of this, so what goes into it must not change.
    """
    return " ".join(name for part in node.find(Node) for name in own_names(part))


def own_names(node: Node) -> list[str]:
    if isinstance(node, Name | Attribute):
        return [node.name]
    return [*filter(None, node.keywords)] if isinstance(node, Call) else []


def _digest(text: str) -> str:
    return digest(text)[:12]
