"""Operations on tensors, and whether their results carry a graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from leaklint.analysis.core.queries import current
from leaklint.analysis.core.values import (
    NOTHING,
    PLAIN,
    UNKNOWN,
    Atom,
    Container,
    Foreign,
    ForeignObject,
    Frame,
    Graph,
    Instance,
    Plain,
    Tensor,
    Unknown,
    Value,
    atoms,
    join,
    known_constant,
)
from leaklint.analysis.infer import containers, evaluate, grad_mode, members, trainable
from leaklint.facts.nodes import Assign, Attribute, Call, Choice, Comprehension, Display, Node, Pair
from leaklint.models import conventions, torch

_COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">=", "&", "|", "^", "~"})
_TESTS = frozenset({"not", "in", "not in", "is", "is not"})
_MAX_NESTING = 3


def contents(value: Value, depth: int = 0) -> Iterator[Atom]:
    """A value's atoms, with containers and records opened."""
    for atom in value:
        if isinstance(atom, Container):
            if depth < _MAX_NESTING:
                yield from contents(containers.element((atom,)), depth + 1)
        elif isinstance(atom, Instance) and atom.site and (fields := members.field_names(atom)):
            for name in fields if depth < _MAX_NESTING else ():
                yield from contents(members.member_value(atom, name, atom.site), depth + 1)
        else:
            yield atom


def may_be_in(node: Node) -> bool:
    """Whether any known caller makes this a tensor, or something that holds one.

    Worth asking before what repeats a line, which reads its callers' callers.
    """
    return any(isinstance(atom, Tensor) for atom in contents(evaluate.value_of(node)))


def graph_in(node: Node, frame: Frame | None = None) -> Tensor | None:
    """A tensor in this value that is known to carry a graph."""
    found = contents(evaluate.value_of(node, frame))
    return next((t for t in found if isinstance(t, Tensor) and t.graph is Graph.ATTACHED), None)


def most_attached(value: Iterable[Atom]) -> Tensor:
    """What is computed from these atoms, with grad mode on, has at most this much of a graph."""
    worst = Tensor(Graph.FREE)
    for atom in value:
        if isinstance(atom, Tensor) and atom.graph > worst.graph:
            worst = atom
        elif worst.graph is Graph.FREE and not _is_free(atom):
            worst = Tensor(Graph.UNKNOWN)
    return worst


def _is_free(atom: Atom) -> bool:
    return isinstance(atom, Plain | Tensor | Foreign) or (isinstance(atom, Unknown) and atom.free)


def is_vague(value: Value) -> bool:
    """Whether a value is too little known to tell if it has a graph."""
    return bool(value) and all(map(_is_vague, value))


def _is_vague(atom: Atom) -> bool:
    if isinstance(atom, Tensor):
        return atom.graph is Graph.UNKNOWN
    return isinstance(atom, Unknown) and not atom.free


def is_tensor(node: Node, frame: Frame | None = None) -> bool:
    """Whether an expression is a tensor, unless it is None."""
    value = [atom for atom in evaluate.value_of(node, frame) if atom != Plain(None)]
    return bool(value) and all(isinstance(atom, Tensor) for atom in value)


def detached(value: Value) -> Value:
    return join((_detached(atom),) for atom in value)


def _detached(atom: Atom) -> Atom:
    if isinstance(atom, Container):
        context = ("detached", atom.context)
        return Container(atom.kind, atom.site, context, lambda key: detached(atom.read(key)))
    if isinstance(atom, Tensor):
        return Tensor(Graph.FREE, atom.origin)
    return Unknown(free=True) if isinstance(atom, Unknown) else atom


def cuts_graph(node: Node) -> bool:
    """Whether an expression, by its form alone, gives something without a graph."""
    match node:
        case Attribute():
            return node.name == "data"
        case Call(receiver=Node() as receiver) if node.name not in torch.PLAIN_METHODS:
            is_kept = node.name in torch.MOVERS or node.name == "clone"
            return node.name == "detach" or (is_kept and cuts_graph(receiver))
        case Call(receiver=None, arguments=[only]) if node.name in ("tuple", "list"):
            return cuts_graph(only)
        case Call():
            return node.name in torch.PLAIN_METHODS or node.name in ("float", "int")
        case Comprehension(element=inner) | Pair(value=inner):
            return cuts_graph(inner)
        case Display():
            return bool(node.items) and all(map(cuts_graph, node.items))
        case Choice():
            return any(map(cuts_graph, node.options))
    return False


def computed(
    site: Node, operands: Iterable[Node], frame: Frame | None, surely: bool = True
) -> Value:
    """The result of an operation. Unless it is `surely` a tensor, the operands decide that."""
    values = [evaluate.value_of(operand, frame) for operand in operands]
    return combined(site, [atom for value in values for atom in contents(value)], frame, surely)


def combined(site: Node, inputs: list[Atom], frame: Frame | None, surely: bool = True) -> Value:
    source = most_attached(inputs)
    graph = source.graph
    if graph is not Graph.FREE:
        mode = grad_mode.at(site, frame) if graph >= Graph.LEAF else grad_mode.as_written(site)
        if mode is grad_mode.OFF:
            graph = Graph.FREE
        elif graph >= Graph.LEAF:
            graph = Graph.ATTACHED if mode is grad_mode.ON else Graph.UNKNOWN
    if surely or any(isinstance(atom, Tensor) for atom in inputs):
        inherits = graph is source.graph is Graph.ATTACHED
        return (Tensor(graph, source.origin if inherits else site),)
    if all(isinstance(atom, Plain | Foreign) for atom in inputs):
        return PLAIN if inputs else NOTHING
    return (Unknown(free=graph is Graph.FREE),)


def is_comparison(operator: str) -> bool:
    return operator in _TESTS or operator in _COMPARISONS


def operation_value(site: Node, operator: str, operands: list[Node], frame: Frame | None) -> Value:
    if operator in _TESTS:
        return PLAIN
    values = [evaluate.value_of(operand, frame) for operand in operands]
    inputs = [atom for value in values for atom in value]
    if operator in ("+", "*", "|") and (parts := atoms(tuple(inputs), Container)):
        if not atoms(tuple(inputs), Tensor):
            return (containers.concatenated(site, parts, frame),)
        inputs = [atom for atom in inputs if not isinstance(atom, Container)]
    value = combined(site, inputs, frame, surely=False)
    return detached(value) if operator in _COMPARISONS else value


def attribute_of(owner: Atom, name: str, site: Node) -> Value:
    if name == "data":
        return (Tensor(Graph.FREE, site),) if isinstance(owner, Tensor) else (Unknown(free=True),)
    if isinstance(owner, Tensor) and (name in torch.VIEW_ATTRIBUTES or name == "values"):
        return (owner,)
    if (
        isinstance(owner, Tensor)
        and owner.graph is Graph.ATTACHED
        and current().models.is_output_field(name)
    ):
        return (owner,)  # a model's output is taken for a tensor, and may be a record of them
    if isinstance(owner, Unknown) and name in torch.PARAMETER_ATTRIBUTES:
        return (Tensor(Graph.UNKNOWN, site),)
    return (owner,) if isinstance(owner, Unknown) else UNKNOWN


def method_value(owner: Tensor | Unknown, call: Call, frame: Frame | None) -> Value:
    name = call.name
    if isinstance(owner, Unknown):
        if name in ("parameters", "named_parameters", "state_dict"):
            return trainable.method_value(owner, call, frame)
        if name == "eval" and not call.arguments and not owner.free and _is_kept(call):
            return (ForeignObject(torch.MODULE, call),)
        if name in torch.MOVERS and not call.arguments and name != "type":
            return (owner,)
        if name not in torch.TELLTALE_METHODS:
            if name in torch.GRAPH_FREE:
                return (Unknown(free=True),)
            is_operation = name in torch.DIFFERENTIABLE or name in torch.SPLITTERS
            if not is_operation or name in torch.MOVERS:
                return (owner,) if name in torch.MOVERS else UNKNOWN
            inputs = _inputs(call, frame)
            return combined(call, [owner, *inputs], frame, surely=False)
    if name == "requires_grad_":
        wanted = known_constant(evaluate.value_of(call.arguments[0])) if call.arguments else True
        graph = _as_asked(wanted, Graph.LEAF)
        return (owner,) if owner == Tensor(Graph.ATTACHED) else (Tensor(graph, call),)
    if name == "detach_":
        return (Tensor(Graph.FREE, call),)
    if name in torch.MOVERS and owner == Tensor(Graph.LEAF):
        return (owner,)
    if name in ("backward", "register_hook", "retain_grad"):
        return UNKNOWN
    if name in ("items", "values", "get", "pop"):  # so it was a dict of tensors
        record = Container("dict", call, frame, lambda key: (owner,))
        return containers.method_value(record, call, frame)
    if name in torch.LIKE_OTHER:
        return combined(call, [owner], frame)
    return _operation(name, call, [owner], call.positional, frame)


def _is_kept(call: Call) -> bool:
    """Whether it is stored under a model's name, as `net = load().eval().cuda()` is."""
    statement = call.statement
    targets = statement.targets if isinstance(statement, Assign) else []
    return any(conventions.is_model(getattr(target, "name", "")) for target in targets)


def function_value(name: str, call: Call, frame: Frame | None) -> Value:
    """Nothing, if the function is not known to give tensors."""
    if name in torch.FACTORIES or name in (torch.PARAMETER, "torch.autograd.Variable"):
        flag = call.argument(1 if name == torch.PARAMETER else None, "requires_grad")
        wanted = known_constant(evaluate.value_of(flag, frame)) if flag else name == torch.PARAMETER
        graph = _as_asked(wanted, Graph.LEAF)
        return (Tensor(graph, call),)
    if name == torch.GRAD:
        flag = call.argument(None, "create_graph")
        wanted = known_constant(evaluate.value_of(flag, frame)) if flag else False
        graph = _as_asked(wanted, Graph.ATTACHED)
        return (Container("tuple", call, graph, lambda key: (Tensor(graph, call),)),)
    operation = torch.operation_name(name)
    return _operation(operation, call, [], call.positional[1:], frame) if operation else NOTHING


def _as_asked(flag: object, when_true: Graph) -> Graph:
    return Graph.UNKNOWN if flag is ... else when_true if flag else Graph.FREE


def operands_of(call: Call) -> list[Node]:
    pairs = zip(call.arguments, call.keywords, strict=True)
    return [argument for argument, keyword in pairs if keyword not in torch.SCALAR_KEYWORDS]


def _inputs(call: Call, frame: Frame | None) -> list[Atom]:
    """The operands of a tensor operation; sizes and dimensions are not worth following."""
    operands = operands_of(call)
    if call.name in torch.UNARY:
        operands = operands[:1] if evaluate.foreign_name(call.func) else []
    return [atom for operand in operands for atom in contents(evaluate.value_of(operand, frame))]


def _operation(
    name: str, call: Call, receiver: list[Atom], rest: list[Node], frame: Frame | None
) -> Value:
    if name in torch.GRAPH_FREE:
        return (Tensor(Graph.FREE, call),)
    value = combined(call, [*receiver, *_inputs(call, frame)], frame)
    by_dimension = "dim" in call.keywords or (
        bool(rest) and all(isinstance(a, Plain) for a in evaluate.value_of(rest[0], frame))
    )
    if name in torch.WITH_INDICES or (name in torch.REDUCTIONS_WITH_INDICES and by_dimension):
        indices: Value = (Tensor(Graph.FREE, call),)
        return (Container("tuple", call, frame, lambda k: indices if k in (1, -1) else value),)
    if name in torch.SPLITTERS:
        return (Container("tuple", call, frame, lambda key: value),)
    return value
