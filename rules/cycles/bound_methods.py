"""Turning a bound method or a closure that is stored on `self` into a look-up at call time."""

from __future__ import annotations

from leaklint_rules.cycles.self_cycles import SelfCycle

from leaklint.analysis import classes, evaluate, flow, imports, references
from leaklint.facts.nodes import (
    Assign,
    Attribute,
    Call,
    Choice,
    Clause,
    Constant,
    Display,
    Function,
    Loop,
    Module,
    Name,
    Node,
    Operation,
    Pair,
    Scope,
    Starred,
    Subscript,
    Text,
)
from leaklint.facts.syntax import constant, method_call_on
from leaklint.findings import Fix
from leaklint.fix import names
from leaklint.fix.editor import CannotEdit, Editor
from leaklint.models import torch

_READERS = ("enumerate", "len", "list", "sorted", "tuple", "zip")
_Store = tuple[Assign, Attribute, Node]


def looked_up_when_called(cycle: SelfCycle) -> Fix | None:
    stores = _plain_stores(cycle)
    if not stores:
        return None
    editor, name = Editor(cycle.definition.module), cycle.attribute
    statement, _, value = stores[0]
    method = statement.scope
    assert isinstance(method, Function)
    is_only = len(stores) == 1 and method.name == "__init__" and statement.parent is method.body
    if all(_choices(chosen) for _, _, chosen in stores):
        added = _by_name(editor, stores)
    elif is_only and isinstance(value, Function):
        added = _as_method(editor, stores[0], value)
    elif is_only and isinstance(value, Call):
        added = _as_partial(editor, stores[0], value)
    elif is_only and _is_table(value) and not _is_changed(cycle):
        editor.remove(statement)
        added = _property(editor, name, _expression(editor, value))
    else:
        return None
    editor.lines_after(method, "", *added)
    return editor.fix(
        f"look `{name}` up when it is called",
        f"`{name}` now belongs to the class: code elsewhere that assigns it, and instances "
        "pickled before, may not work",
    )


def _plain_stores(cycle: SelfCycle) -> list[_Store]:
    """All that write the attribute, if each is `self.name = …` in the class's own methods."""
    definition, name = cycle.definition, cycle.attribute
    family = [*classes.ancestry(definition), *classes.heirs(definition)]
    modules = imports.all_modules_mentioning(definition.module, name)
    is_reserved = name.startswith("__") or name in torch.MODULE_METHODS  # wrappers assign these
    if modules is None or is_reserved or definition.decorators:
        return []
    if any(name in kind.bindings or "__slots__" in kind.bindings for kind in family):
        return []
    if any(constant(c.argument(1)) == name for m in modules for c in m.calls_named("setattr")):
        return []
    found = []
    for module in dict.fromkeys((*modules, *(kind.module for kind in family))):
        for target in (a for a in classes.attributes_named(module, name, definition) if a.written):
            statement = target.parent
            is_own = (
                target.scope.scope is definition and getattr(target.value, "name", "") == "self"
            )
            if not (is_own and isinstance(statement, Assign) and statement.targets == [target]):
                return []
            found.append((statement, target, statement.value or target))
    return found


def _is_own_method(node: Node) -> bool:
    if not isinstance(node, Attribute) or node.name.startswith("__"):
        return False
    owner = classes.class_of_self(node.value)
    method = classes.method(owner, node.name) if owner else None
    return method is not None and classes.method_kind(method) == "instance"


def _choices(value: Node) -> list[Node]:
    """The methods among which an expression picks; none if it may give anything else."""
    if _is_own_method(value):
        return [value]
    options: list[Node] = []
    match value:
        case Choice(operator="if"):
            options = value.options
        case Subscript(value=Display(kind="dict", items=items)):
            options = [item.value if isinstance(item, Pair) else item for item in items]
        case Call(arguments=[owner, _]) if evaluate.foreign_name(value.func) == "builtins.getattr":
            return [value] if classes.class_of_self(owner) else []
    found = [_choices(option) for option in options]
    return [method for methods in found for method in methods] if all(found) else []


def _by_name(editor: Editor, stores: list[_Store]) -> list[str]:
    name = stores[0][1].name
    kept = names.unused_name(editor.module, f"_{name.lstrip('_')}_name")
    for statement, target, value in stores:
        if statement.annotation:
            raise CannotEdit
        editor.rename(target, kept)
        for method in _choices(value):
            if isinstance(method, Call):
                editor.replace(method, _expression(editor, method.arguments[1]))
            elif isinstance(method, Attribute):
                editor.replace(method, f"{editor.quote}{method.name}{editor.quote}")
    return _property(editor, name, f"getattr(self, self.{kept})")


def _as_method(editor: Editor, store: _Store, function: Function) -> list[str]:
    statement, target, _ = store
    if not function.is_lambda or any(parameter.default for parameter in function.parameters):
        raise CannotEdit
    (body,) = function.body.statements[0].children()
    signature = editor.code_of(editor.layout(function).syntax.params).strip()
    if "\n" in signature or "self" in function.bindings:
        raise CannotEdit
    lines = [f"return {_expression(editor, body)}"]
    if captured := _captured(function, statement.scope):
        # In a tuple, a parameter or a module is not registered, so `state_dict` stays the same.
        kept = names.unused_name(editor.module, f"_{target.name.lstrip('_')}_values")
        listed = f"({', '.join(captured)}{',' * (len(captured) == 1)})"
        editor.rename(target, kept)
        editor.replace(function, listed)
        lines.insert(0, f"{listed} = self.{kept}")
    else:
        editor.remove(statement)
    header = f"def {target.name}({', '.join(filter(None, ('self', signature)))}):"
    return [header, *(editor.unit + line for line in lines)]


def _captured(function: Function, method: Scope) -> list[str]:
    """The constructor's variables that a lambda reads. Each must have its last value by then."""
    owners, found = function.module.owners, dict[str, None]()
    for read in function.body.find(Name):
        owner = owners[read]
        if isinstance(owner, Module) or function.contains(owner) or classes.class_of_self(read):
            if read.name == "super":
                raise CannotEdit
            continue
        bindings = flow.definitions(read)
        if owner is not method or any(binding.id > function.id for binding in bindings):
            raise CannotEdit
        if references.reference_to(method.bindings["self"][0], read):
            raise CannotEdit
        found[read.name] = None
    return list(found)


def _as_partial(editor: Editor, store: _Store, call: Call) -> list[str]:
    statement, target, _ = store
    method, *given = call.arguments or [call]
    keywords = call.keywords[1:]
    if evaluate.foreign_name(call.func) != "functools.partial" or not _is_own_method(method):
        raise CannotEdit
    instance = statement.scope.bindings["self"][0]
    if any(isinstance(a, Starred) or references.reference_to(instance, a) for a in given):
        raise CannotEdit
    if not given or (any(keywords) and not all(keywords)) or "#" in editor.text(call):
        raise CannotEdit
    texts = [_expression(editor, argument) for argument in given]
    kept = names.unused_name(editor.module, f"_{target.name.lstrip('_')}_arguments")
    if keywords[0]:
        pairs = zip(keywords, texts, strict=True)
        entries = ", ".join(f"{editor.quote}{key}{editor.quote}: {text}" for key, text in pairs)
        packed, stars = f"{{{entries}}}", "**"
    else:
        packed, stars = f"({', '.join(texts)}{',' * (len(texts) == 1)})", "*"
    editor.rename(target, kept)
    editor.replace(call, packed)
    partial = names.spelled(editor, "functools.partial", statement.scope)
    return _property(editor, target.name, f"{partial}({editor.text(method)}, {stars}self.{kept})")


def _is_table(value: Node) -> bool:
    if isinstance(value, Display | Pair):
        return all(map(_is_table, value.children()))
    return isinstance(value, Constant) or _is_own_method(value)


def _is_changed(cycle: SelfCycle) -> bool:
    """A table that is built anew on each read would lose what is written to it."""
    definition, name = cycle.definition, cycle.attribute
    for module in imports.all_modules_mentioning(definition.module, name) or ():
        for read in (
            a for a in classes.attributes_named(module, name, definition) if not a.written
        ):
            call, parent = method_call_on(read), read.parent
            is_looked_into = (
                (call and call.name in ("get", "items", "keys", "values"))
                or (isinstance(parent, Subscript) and not parent.written)
                or isinstance(parent, Clause | Loop | Operation | Text)
                or (isinstance(parent, Call) and parent.name in _READERS)
            )
            if not is_looked_into:
                return True
    return False


def _property(editor: Editor, name: str, value: str) -> list[str]:
    return ["@property", f"def {name}(self):", f"{editor.unit}return {value}"]


def _expression(editor: Editor, node: Node) -> str:
    """Its text, fit to stand anywhere."""
    text = editor.text(node)
    is_bracketed = isinstance(node, Call) or getattr(node, "kind", "") in ("dict", "list", "set")
    is_bare = getattr(node, "kind", "") in ("tuple", "generator") or isinstance(node, Assign)
    return f"({text})" if is_bare or ("\n" in text and not is_bracketed) else text
