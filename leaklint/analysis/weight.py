"""Whether something is heavy: a tensor or a torch module, or an object that holds one."""

from __future__ import annotations

from leaklint.analysis import classes, evaluate, tensors, trainable, variables
from leaklint.analysis.session import query
from leaklint.analysis.values import Atom, ForeignObject, Instance, Tensor, Value
from leaklint.facts.nodes import Call, Class, Node
from leaklint.facts.syntax import is_deleted
from leaklint.frameworks import python, torch


@query(unknown=None)
def state_of(definition: Class) -> Node | None:
    """Where a class or an ancestor gets a buffer, parameter, tensor or module, if it does."""
    if registered := next(classes.registrations(definition), None):
        return registered
    for base in classes.foreign_bases(definition):
        is_layer = (
            torch.is_module_class(base) and base != torch.MODULE and torch.has_parameters(base)
        )
        if is_layer or base.startswith("torch.optim."):
            return definition
    writes = [
        attribute
        for base in classes.ancestry(definition)
        for named in classes.own_attributes(base).values()
        for attribute in named
        if attribute.written and not is_deleted(attribute)
    ]
    writes.sort(key=lambda write: write.scope.name not in python.CONSTRUCTORS)
    fields = [b for base in classes.ancestry(definition) for b in _fields(base)]
    return next((w for w in (*writes, *fields) if is_heavy(variables.bound_value(w))), None)


def state_of_family(definition: Class) -> Node | None:
    """The same, or else where one of its subclasses does."""
    return state_of(definition) or next(
        filter(None, map(state_of, classes.heirs(definition))), None
    )


def _fields(definition: Class) -> list[Node]:
    named = (binding for found in definition.bindings.values() for binding in found)
    return [binding for binding in named if getattr(binding.parent, "annotation", None)]


def loader_in(node: Node) -> Node | None:
    """Where the DataLoader is made, or declared, that an expression is or iterates over."""
    while isinstance(node, Call) and node.arguments and node.name in ("iter", "enumerate", "tqdm"):
        node = node.arguments[0]
    for atom in evaluate.value_of(node):
        if isinstance(atom, ForeignObject) and atom.name == torch.DATA_LOADER:
            return atom.site
        if isinstance(atom, Instance) and torch.DATA_LOADER in classes.foreign_bases(
            atom.definition
        ):
            return atom.site or atom.definition
    return None


def is_heavy(value: Value) -> bool:
    return any(map(_is_heavy_atom, tensors.contents(value)))


def _is_heavy_atom(atom: Atom) -> bool:
    match atom:
        case Tensor():
            return True
        case Instance(definition):
            return state_of(definition) is not None
        case ForeignObject(name):
            is_layer = trainable.is_module(atom) and torch.has_parameters(name)
            return is_layer or name.startswith("torch.optim.")
    return False
