"""Lists, dicts, tuples and iterators as values: what can be read from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from leaklint.analysis.core import flow, stores
from leaklint.analysis.core.queries import query
from leaklint.analysis.core.values import (
    NOTHING,
    PLAIN,
    UNKNOWN,
    Atom,
    ClassObject,
    Container,
    ForeignObject,
    Frame,
    Graph,
    Instance,
    Plain,
    Tensor,
    Unknown,
    Value,
    atoms,
    has_any,
    join,
    known_constant,
)
from leaklint.analysis.infer import classes, evaluate, members, trainable
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Comprehension,
    Constant,
    Display,
    Name,
    Node,
    Pair,
    Slice,
    Starred,
    Subscript,
)
from leaklint.facts.syntax import constant, same_expression
from leaklint.models import conventions, python, torch

T = TypeVar("T")
_MAX_ITEMS_READ = 40
_NAMED = "named"


def element(value: Value, key: object = ...) -> Value:
    """The element under a key or index, or any element."""
    return join(_element(atom, key) for atom in value)


def iterated(value: Value) -> Value:
    return join(
        PLAIN if isinstance(atom, Container) and atom.kind == "dict" else _element(atom, ...)
        for atom in value
    )


def subscript_value(node: Subscript, frame: Frame | None) -> Value:
    if not node.written and _is_backpropagated(node):
        return (Tensor(Graph.ATTACHED, node),)
    value = evaluate.value_of(node.value, frame)
    if isinstance(node.index, Slice):
        return join(
            (concatenated(node, [atom], frame),) if isinstance(atom, Container) else (atom,)
            for atom in value
        )
    key = constant(node.index, ...)
    if key is ... and frame and isinstance(node.index, Name) and atoms(value, Container):
        key = known_constant(evaluate.value_of(node.index, frame))
    return element(value, key)


def _is_backpropagated(entry: Subscript) -> bool:
    """Whether `outputs["loss"].backward()` has been called on this very entry."""
    called = (
        call.receiver
        for call in entry.module.calls.get("backward", ())
        if call.scope is entry.scope
    )
    same = (
        loss for loss in called if loss and loss.id <= entry.id and same_expression(loss, entry)
    )
    return any(_bindings(loss) == _bindings(entry) for loss in same)


def _bindings(node: Node) -> list[tuple[Node, ...]]:
    return [flow.definitions(name) for name in node.find(Name)]


def _element(atom: Atom, key: object) -> Value:
    match atom:
        case Container():
            # One that is made empty, and not seen to be filled, is filled by other code.
            return _read(atom, key) or (UNKNOWN if _is_made_empty(atom) else NOTHING)
        case Plain():
            return NOTHING if atom.value is None else PLAIN
        case Tensor(Graph.ATTACHED) if isinstance(key, str) and conventions.is_tally(key):
            return UNKNOWN
        case Tensor() | Unknown():
            return (atom,)
        case ForeignObject(name, site) if trainable.is_module(atom):
            return trainable.child_of(atom, site) if name != torch.MODULE else (atom,)
        case Instance(site=Call() as site) if isinstance(key, int):
            fields = at_index(members.field_names(atom), key)
            return join(members.member_value(atom, name, site) for name in fields) or UNKNOWN
    return UNKNOWN


@query(unknown=UNKNOWN, on_cycle=NOTHING)
def _read(container: Container, key: object) -> Value:
    return container.read(key)


def at_index(items: list[T], key: object) -> list[T]:
    """The item at an index, or all of them where it is not known which."""
    if isinstance(key, int) and not any(isinstance(item, Starred) for item in items):
        return [items[key]] if -len(items) <= key < len(items) else []
    return items[:_MAX_ITEMS_READ]


def written_out(node: Display | Comprehension, frame: Frame | None) -> Container:
    def read(key: object) -> Value:
        if isinstance(node, Comprehension):
            items = [node.element]
        elif node.kind == "dict":
            items = [i for i in node.items if not isinstance(i, Pair) or _may_be(i.key, key)]
            items = items[:_MAX_ITEMS_READ]
        else:
            items = at_index(node.items, key if node.kind == "tuple" else ...)
        return join(evaluate.value_of(i.value if isinstance(i, Pair) else i, frame) for i in items)

    return Container(node.kind, node, frame, read)


def _may_be(written: Node | None, key: object) -> bool:
    return key is ... or constant(written, key) == key


def row(site: Node, context: object, *columns: Callable[[], Value]) -> Container:
    """A tuple such as `zip` and `items` give."""
    chosen = list(columns)
    return Container(
        "tuple", site, ("row", context), lambda key: join(c() for c in at_index(chosen, key))
    )


def named_tuple(declaration: Call, call: Call, frame: Frame | None) -> Container:
    """Made by a class from `namedtuple`. It is read by position, or by a field's name."""
    listed = declaration.argument(1, "field_names")
    texts = (str(part.value) for part in listed.find(Constant)) if listed else ()
    fields = " ".join(texts).replace(",", " ").split()

    def read(key: object) -> Value:
        if isinstance(key, str) and key not in fields:
            return UNKNOWN
        if key is ... or not fields or any(isinstance(a, Starred) for a in call.arguments):
            given = call.arguments
        else:
            names = [key] if isinstance(key, str) else at_index(fields, key)
            given = [a for name in names if (a := call.argument(fields.index(name), name))]
        return join(evaluate.value_of(argument, frame) for argument in given) or UNKNOWN

    return Container("tuple", call, (_NAMED, frame), read)


def is_named_tuple(atom: Atom) -> bool:
    context = atom.context if isinstance(atom, Container) else None
    return isinstance(context, tuple) and context[0] is _NAMED


def concatenated(site: Node, parts: list[Container], frame: Frame | None) -> Container:
    return Container(parts[0].kind, site, frame, lambda key: element(tuple(parts)))


def with_additions(value: Value, read: Name | Attribute, frame: Frame | None) -> Value:
    """Let the containers in a variable or attribute also give what is added through it."""
    if not has_any(value, Container) or not _additions(read):
        return value

    def extended(container: Container) -> Container:
        def read_all(key: object) -> Value:
            added = [
                element(v) if store.in_bulk else v
                for store in _additions(read)
                if _may_be(store.key, key) or container.kind != "dict"
                for v in [
                    evaluate.value_of(
                        store.value, frame if store.node.scope is read.scope else None
                    )
                ]
            ]
            return join([_read(container, key), *added])

        return Container(
            container.kind, container.site, (read.scope, read.name, container), read_all
        )

    return tuple(extended(a) if isinstance(a, Container) and _depth(a) < 3 else a for a in value)


def _is_made_empty(container: Container) -> bool:
    site = container.site
    is_bare = (
        not site.items
        if isinstance(site, Display)
        else isinstance(site, Call) and not site.receiver
    )
    return (
        is_bare
        and not _depth(container)
        and (not isinstance(site, Call) or not site.arguments or site.name == "defaultdict")
    )


def _depth(container: Container) -> int:
    context = container.context
    inner = context[-1] if isinstance(context, tuple) and context else None
    return 1 + _depth(inner) if isinstance(inner, Container) else 0


def _additions(read: Name | Attribute) -> Sequence[stores.Store]:
    return stores.additions_to(read) if isinstance(read, Name) else _additions_to_attribute(read)


@query(unknown=())
def _additions_to_attribute(read: Attribute) -> tuple[stores.Store, ...]:
    named = () if classes.class_of_self(read.value) else read.module.attributes[read.name]
    mentions = [other for other in named if same_expression(other, read)]
    for owner in atoms(evaluate.value_of(read.value), Instance):
        for base in classes.ancestry(owner.definition):
            mentions += classes.own_attributes(base).get(read.name, [])
    return tuple(filter(None, map(stores.addition_to, dict.fromkeys(mentions))))


def method_value(container: Container, call: Call, frame: Frame | None) -> Value:
    whole: Value = (container,)
    if call.name in python.GETTERS:
        key = constant(call.argument(0), ...) if container.kind == "dict" else ...
        fallback = call.argument(1)
        return join([element(whole, key), evaluate.value_of(fallback, frame) if fallback else ()])
    if call.name == "values":
        return (Container("generator", call, frame, lambda key: element(whole)),)
    if call.name == "items":
        pair: Value = (row(call, frame, lambda: PLAIN, lambda: element(whole)),)
        return (Container("generator", call, frame, lambda key: pair),)
    return whole if call.name == "copy" else PLAIN


def made_by_call(name: str, call: Call, frame: Frame | None) -> Value:
    """The container that a builtin or the standard library makes, or nothing."""

    def elements(argument: Node) -> Callable[[], Value]:
        return lambda: iterated(evaluate.value_of(argument, frame))

    if name in ("builtins.zip", "builtins.enumerate"):
        columns = [elements(argument) for argument in call.positional]
        if name == "builtins.enumerate":
            columns = [lambda: PLAIN, *columns[:1]]
        if any(isinstance(argument, Starred) for argument in call.positional):
            return UNKNOWN
        rows: Value = (row(call, frame, *columns),)
        return (Container("generator", call, frame, lambda key: rows),)
    kind = python.CONTAINERS.get(name)
    if kind is None:
        return NOTHING

    def read(key: object) -> Value:
        if kind != "dict":
            sources = call.positional if name == "itertools.chain" else call.positional[:1]
            return join(elements(source)() for source in sources)
        named = [
            a for a, k in zip(call.arguments, call.keywords, strict=True) if k and key in (..., k)
        ]
        found = [evaluate.value_of(argument, frame) for argument in named]
        is_filled = name == "collections.defaultdict"
        for factory in call.positional[:is_filled]:
            built = atoms(evaluate.value_of(factory, frame), ClassObject)
            found.append(tuple(Instance(kind.definition) for kind in built))
        for source in call.positional[is_filled:]:
            for atom in evaluate.value_of(source, frame):
                is_dict = isinstance(atom, Container) and atom.kind == "dict"
                found.append(_element(atom, key) if is_dict else element(_element(atom, ...), 1))
        return join(found)

    return (Container(kind, call, frame, read),)
