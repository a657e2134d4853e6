"""Finds the autograd graphs that outlive their iteration: as entries, in a sum, or in carried state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from leaklint.analysis.autograd import escape, graph_doubts, writes
from leaklint.analysis.autograd.writes import Write
from leaklint.analysis.core import flow
from leaklint.analysis.core.answers import decide
from leaklint.analysis.core.queries import has_word, summary, wants_possible
from leaklint.analysis.core.values import (
    CALLER_DEPTH,
    CallPath,
    CallSite,
    Computed,
    Graph,
    Input,
    Tensor,
    contents,
    has_any,
    is_called,
    join,
    sources,
)
from leaklint.analysis.dataflow import holders, places
from leaklint.analysis.dataflow.holders import Holder, Lifetime, Place
from leaklint.analysis.infer import (
    callers,
    calls,
    classes,
    expressions,
    grad_mode,
    imports,
    inference,
    libraries,
    parameters,
    tensors,
)
from leaklint.analysis.lifetime import identity, lengths, repetition, retention
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.analysis.provenance import history, producers, usage
from leaklint.facts.nodes import (
    Attribute,
    Block,
    Call,
    Comprehension,
    Constant,
    Function,
    Loop,
    Module,
    Name,
    Node,
    Parameter,
    Scope,
    Text,
    Yield,
)
from leaklint.facts.syntax import (
    Repeater,
    conditions,
    describe,
    loops_around,
    root_of,
    same_expression,
    writer_of,
)
from leaklint.findings import Severity
from leaklint.models import conventions, python, torch

#: A tensor is followed into this many calls, to where it is kept.
_MAX_HANDOVERS = 3
#: A holder is reported in this many loops. Each costs time in proportion to all uses of its names.
_MAX_LOOPS = 10


@dataclass(frozen=True)
class KeptGraph:
    #: The line to edit: the write, or the call that hands the tensor to it.
    node: Node
    write: Write
    graph: Tensor
    turn: Turn
    #: The expressions, at `node`, that bring the graph in.
    added: tuple[Node, ...]
    place: Place | None = None
    missing_link: str | None = None

    @property
    def target(self) -> Node:
        """Return the holder, as the line to edit names it."""
        if not isinstance(self.node, Call) or self.node is self.write.node:
            return self.write.target
        holder = holders.holder_of(self.write.target, self.turn.sites)
        if holder and self.node.contains(holder.base):
            return holder.base
        is_an_object = classes.class_of_self(root_of(self.write.target))
        return self.node.receiver or (self.node.func if is_an_object else self.write.target)

    @property
    def severity(self) -> Severity | None:
        """A short loop's own variable is soon freed."""
        loop = self.turn.loop
        is_own = self.place is None or isinstance(self.place.owner, Function)
        is_brief = loop is not None and is_own and lengths.is_short(loop)
        return Severity.WARNING if is_brief and not self.is_training else None

    @property
    def is_training(self) -> bool:
        return graph_doubts.trains(self.turn.driver)


_Loops = set[Repeater | None]


@summary()
def in_module(module: Module) -> tuple[KeptGraph, ...]:
    """Return one for each holder and each loop that fills it, and a likely one where there is a choice."""
    written: list[KeptGraph] = []
    settled: dict[Place | None, _Loops] = {}
    for write in writes.within(module):
        holder = holders.holder_of(write.target) if settled else None
        known = settled.get(holder.place, set()) if holder and not holder.is_parameter else set()
        if _is_wanted(write.node, known):
            written += (new := [*_of_write(write)])
            for kept in (kept for kept in new if not kept.missing_link):
                settled.setdefault(kept.place, set()).add(_loop(kept.node))
    found: list[KeptGraph] = []
    reported: dict[object, _Loops] = {}
    for kept in sorted((*written, *_handed_on(module)), key=lambda k: bool(k.missing_link)):
        is_own = kept.node is kept.write.node
        key = kept.place if is_own and kept.place else (kept.node.scope, describe(kept.target))
        if _is_wanted(kept.node, known := reported.setdefault(key, set())):
            known.add(_loop(kept.node))
            found.append(kept)
    entries = (kept for kept in found if kept.write.kind == "entry")
    origins = {kept.graph.origin for kept in entries if not kept.missing_link}
    at_once = (kept for kept in _built_at_once(module) if kept.graph.origin not in origins)
    return _without_companions([*found, *at_once])


def _is_wanted(node: Node, known: _Loops) -> bool:
    return _loop(node) not in known and len(known) < _MAX_LOOPS


def _loop(node: Node) -> Repeater | None:
    return next(iter(loops_around(node)), None)


def _without_companions(found: list[KeptGraph]) -> tuple[KeptGraph, ...]:
    """Variables that carry each other's graphs are one leak."""
    kept: list[KeptGraph] = []
    for each in found:
        if not any(writes.are_tied(each.write, other.write) for other in kept):
            kept.append(each)
    return tuple(kept)


def _of_write(write: Write) -> list[KeptGraph]:
    target, is_local = write.target, retention.is_local_to_its_call(write.target)
    if wants_possible() and _averages_weights(write):
        link = (
            f"it is not known whether `{describe(target)}` is frozen, and updated again and again"
        )
        turn = Turn(loops_around(target)[0], is_seen=False)
        return [KeptGraph(write.node, write, Tensor(Graph.UNKNOWN), turn, write.added, None, link)]
    if is_local and not any(
        graph_doubts.is_worth_asking(Turn(loop), write.added) for loop in loops_around(target)
    ):
        return []
    if not write.keeps_earlier_graphs:
        return []
    turns: Sequence[Turn] = ()
    if is_local:
        turns = repetition.local_turns(target)
    elif _candidate_graph(write, (), write.added):
        turns = repetition.turns(target)
    own = (turn for turn in turns if _line_to_edit(write, turn.sites) is write.node)
    found = [*_judged(write.node, write, own, write.added)]
    if found or is_local or not wants_possible() or any(t.sites or not t.loop for t in turns):
        return found
    return [*_fed_by_unseen_callers(write)]


def _averages_weights(write: Write) -> bool:
    """Tell whether one model's parameters are moved in place towards another's, in grad mode."""
    bindings = flow.definitions(write.target) if isinstance(write.target, Name) else ()
    loop = writer_of(bindings[0]) if len(bindings) == 1 and isinstance(write.node, Call) else None
    if not isinstance(loop, Loop) or not loop.contains(write.node):
        return False
    is_paired = sum(call.name == "parameters" for call in loop.source.find(Call)) == 2
    return is_paired and write.graph(()).graph > Graph.UNKNOWN


def _candidate_graph(write: Write, sites: CallPath, added: Sequence[Node]) -> Tensor | None:
    """Return the tensor that is written, if it has a graph or, for a possible finding, may have one."""
    graph = write.graph(sites)
    if graph.graph is not Graph.UNKNOWN:
        return graph if graph.graph > Graph.UNKNOWN else None
    if not wants_possible() or not usage.is_torchs(write.node.module):
        return None
    is_tensor = graph.origin or any(map(_may_be_an_output, added))
    if not is_tensor or conventions.is_tally(describe(write.target).rpartition(".")[2]):
        return None
    modes = (grad_mode.at(node, sites) for node in filter(None, (write.node, graph.origin)))
    return None if grad_mode.OFF in modes else graph


def _may_be_an_output(value: Node) -> bool:
    """Tell whether a value is named a loss, or is what unknown code gives in a loop of steps."""
    if any(
        conventions.is_loss(n.name) for n in value.find(Node) if isinstance(n, Name | Attribute)
    ):
        return True
    loops = [loop for loop in loops_around(value) if graph_doubts.repeats_steps(loop)]
    made = history.graph_sources(value) if loops and has_word(value.module, "torch") else ()
    return any(loops[-1].contains(source) and _may_run_a_model(source) for source in made)


def _may_run_a_model(call: Node) -> bool:
    if not isinstance(call, Call) or not call.arguments or imports.foreign_name(call.func):
        return False
    is_known = libraries.is_tensor_method(call.name) or call.name in python.READERS
    is_simulated = conventions.is_environment(getattr(call.receiver, "name", ""))
    return not (
        is_known or is_simulated or conventions.converts(call.name)
    ) and calls.is_unresolved(call)


def _judged(
    node: Node, write: Write, turns: Iterable[Turn], added: tuple[Node, ...]
) -> Iterator[KeptGraph]:
    for turn in turns:
        if not graph_doubts.is_worth_asking(turn, added):
            continue
        holder = retention.outliving(write.target, turn)
        if not holder or not write.repeats_on(holder, turn):
            continue
        graph = _candidate_graph(write, turn.sites, added)
        if graph is None:
            continue
        verdict = decide(graph_doubts.checks(write, holder, turn, graph, added))
        if not verdict.is_dismissed:
            yield KeptGraph(node, write, graph, turn, added, holder.place, verdict.missing_link)
            if not verdict.missing_link:
                return


# Tensors that are handed to other code, which keeps them


def _line_to_edit(write: Write, sites: CallPath) -> Node:
    """Return the outermost of these calls that only hands a tensor on to the write, or else the write."""
    node: Node = write.node
    given = write.added if write.can_be_handed_in else ()
    for site in reversed(sites[-_MAX_HANDOVERS:]):
        passed = [parameters.argument_on((site,), p) for p in _parameters_in(given)]
        is_given = any(passed) and all(a.scope is site.call.scope for a in passed if a)
        if (
            not is_given
            or site.call.statement is not site.call
            or repetition.is_step(site.callee.function)
        ):
            break
        node, given = site.call, tuple(filter(None, passed))
    return node


def _parameters_in(values: Iterable[Node]) -> list[Node]:
    """Return the parameters from which these values have all that they may have of a graph."""
    value = join(map(expressions.symbolic, values))
    inputs = [
        each for each in sources(value) if not isinstance(each.root, Name) and not _is_a_field(each)
    ]
    has_own = any(getattr(atom, "graph", Graph.FREE) > Graph.UNKNOWN for atom in contents(value))
    direct: list[Node] = [
        each.root for each in inputs if isinstance(each.root, Parameter) and not each.path
    ]
    return direct if all(each.root in direct for each in inputs) and not has_own else []


def _is_a_field(given: Input) -> bool:
    """Tell whether it is only a setting or the earlier state of the method's own object."""
    function = given.root.scope
    is_on_self = isinstance(function, Function) and given.root is parameters.self_parameter(
        function
    )
    return is_on_self and not is_called(given) and function.name in conventions.METER_METHODS


@summary()
def _kept_parameters(function: Function, depth: int) -> tuple[tuple[Write, CallPath], ...]:
    """Return the writes that keep what a function is given, each with the calls that lead to it."""
    own = (w for w in writes.within(function) if w.node.scope is function and w.can_be_handed_in)
    found: list[tuple[Write, CallPath]] = [
        (write, ())
        for write in own
        if _parameters_in(write.added) and not retention.is_local_to_its_call(write.target)
        if write.keeps_earlier_graphs
    ]
    for call in _statement_calls(function) if depth > 1 else ():
        if call.scope is function and any(_parameters_in([a]) for a in call.arguments):
            found += _kept_by(call, depth - 1)
    return tuple(found)


def _kept_by(call: Call, depth: int) -> Iterator[tuple[Write, CallPath]]:
    for site in (CallSite(call, callee) for callee in calls.callees(call)):
        for write, sites in _kept_parameters(site.callee.function, depth):
            if _line_to_edit(write, (site, *sites)) is call:
                yield write, (site, *sites)


def _statement_calls(scope: Scope) -> Iterator[Call]:
    for call in scope.find(Call):
        if call.arguments and type(call.parent) is Block and call.name not in _NO_KEEPERS:
            yield from [call] if not imports.foreign_name(call.func) else ()


_NO_KEEPERS = python.CONSTRUCTORS | torch.STATE_REGISTRARS | {"backward"}


def _handed_on(module: Module) -> Iterator[KeptGraph]:
    for call in _statement_calls(module):
        if call.scope.name in python.CONSTRUCTORS or torch.is_in_place(call.name):
            continue
        if not _may_be_repeated(call):
            continue
        given = (
            a
            for a in call.arguments
            if not isinstance(a, Constant | Text) and not tensors.cuts_graph(a)
        )
        graphs = {argument: graph for argument in given if (graph := _graph_of(argument))}
        if not graphs:
            continue
        for write, inner in _kept_by(call, _MAX_HANDOVERS):
            outer = (Turn(turn.driver, (*turn.sites, *inner)) for turn in repetition.turns(call))
            turns = (turn for turn in outer if _line_to_edit(write, turn.sites) is call)
            kept = {each.root for each in sources(inference.lifted(write.symbolic, inner[1:]))}
            added = {parameters.argument_on(inner[:1], parameter) for parameter in kept}
            if used := tuple(argument for argument in graphs if argument in added):
                yield from _judged(call, write, turns, used)
        if call.name in conventions.METER_METHODS and call.arguments[0] in graphs:
            yield from _unread_meter(call, graphs[call.arguments[0]])


def _may_be_repeated(call: Call) -> bool:
    """Tell cheaply whether a call may handle a step's results. In a package, few do."""
    loops = loops_around(call)
    if not isinstance(call.scope, Function):
        return bool(loops)
    is_named = any(conventions.is_loss(getattr(a, "name", "")) for a in call.arguments)
    if is_named or call.name in conventions.METER_METHODS or _may_be_a_step(call):
        return True
    return any(graph_doubts.is_worth_asking(Turn(loop), call.arguments) for loop in loops)


def _graph_of(argument: Node) -> Tensor | None:
    """Return the graph that a call hands on. That of a loss may be unknown."""
    value = [*contents(expressions.symbolic(argument))]
    is_a_loss = wants_possible() and conventions.is_loss(getattr(argument, "name", ""))
    if not is_a_loss and not has_any(value, Tensor, Computed, Input):
        return None
    # A bare parameter's graph is reported where it is passed, so the callers need not be read.
    is_computed = any(isinstance(a, Computed) or (isinstance(a, Input) and a.path) for a in value)
    depth = CALLER_DEPTH * (is_computed and _may_be_a_step(argument))
    wanted = (Graph.ASSUMED, Graph.ATTACHED, *[Graph.UNKNOWN] * is_a_loss)
    if (
        tensors.most_attached(contents(inference.value_of(argument, depth=depth))).graph
        not in wanted
    ):
        return None
    graph = tensors.most_attached(contents(inference.value_of(argument)))
    return graph if graph.graph in wanted else None


def _may_be_a_step(node: Node) -> bool:
    """Tell whether its callers are worth reading. In a package, few functions handle whole steps."""
    function = node.scope
    if not imports.is_library(node.module) or not isinstance(function, Function):
        return True
    return repetition.is_step(function) or any(map(escape.is_backward, function.find(Call)))


def _unread_meter(call: Call, graph: Tensor) -> Iterator[KeptGraph]:
    """Yield the graph that `losses.update(loss)` may keep, where the meter's class cannot be read."""
    figure, meter, turns = call.arguments[0], call.receiver, repetition.local_turns(call)
    if not meter or not turns or calls.callees(call) or not calls.is_unresolved(call):
        return
    if grad_mode.at(call) is grad_mode.OFF:
        return
    if identity.identity_of(meter, turns[0]) is not Identity.SAME or producers.holds_bulk(
        figure, ()
    ):
        return
    others = (c for c in turns[0].driver.find(Call) if c.receiver and c is not call)
    if any("reset" in c.name and same_expression(c.receiver, meter) for c in others if c.receiver):
        return
    if graph_doubts.trains(turns[0].driver) or graph_doubts.evaluates(turns[0].driver):
        made = (getattr(source, "name", "") for source in history.local_sources(meter))
        is_sure = graph.graph is Graph.ATTACHED and not conventions.SUMMING_METERS.isdisjoint(made)
        link = None if is_sure else f"it is not known what `{describe(call.func)}` does"
        yield KeptGraph(
            call, Write(call, meter, (figure,), "sum"), graph, turns[0], (figure,), None, link
        )


def _fed_by_unseen_callers(write: Write) -> Iterator[KeptGraph]:
    """Yield a lasting holder that may take in a graph on every call, although no loop is seen."""
    function, holder = write.node.scope, holders.holder_or_field(write.target)
    if not isinstance(function, Function) or function.name in python.CONSTRUCTORS:
        return
    if not holder or holder.lifetime is Lifetime.CALL or not usage.is_torchs(function.module):
        return
    turn = Turn(function, is_seen=False)
    if not _may_be_given_graphs(write, holder, function) or not write.repeats_on(holder, turn):
        return
    owner = holder.base.value if isinstance(holder.base, Attribute) else None
    resets = retention.releases_within(holder, turn, writes.carriers(write, holder))
    if (
        grad_mode.at(write.node) is not grad_mode.ON
        or (owner and identity.identity_of(owner, turn) is Identity.FRESH)
        or any({*conditions(reset)} <= {*conditions(write.node)} for reset in resets)
        or writes.is_detached_in_place(holder)
        or (write.store and escape.uses_of(places.reads(holder.place)).backward)
    ):
        return
    link = f"it is not known whether `{function.name}` is called again and again, with graphs"
    yield KeptGraph(write.node, write, Tensor(Graph.ASSUMED), turn, write.added, holder.place, link)


def _may_be_given_graphs(write: Write, holder: Holder, function: Function) -> bool:
    graph = write.graph(()).graph
    if graph is not Graph.UNKNOWN or not classes.class_of_self(root_of(holder.base)):
        return graph > Graph.UNKNOWN
    given = {each.root for each in sources(write.symbolic)}.intersection(function.parameters[1:])
    is_a_meter = conventions.records(function.name) and given.intersection(function.parameters[1:2])
    if is_a_meter and not write.store and not callers.calls_of(function):
        return True
    is_tensor = tensors.is_tensor(holder.base) or _candidate_graph(write, (), write.added)
    return bool(given and is_tensor)


# Collections that are built in one expression


def _built_at_once(module: Module) -> Iterator[KeptGraph]:
    """Yield collections such as `[model(x) for x in loader]`, where no backward pass follows."""
    for built, element, loop in (*_comprehensions(module), *_drained_generators(module)):
        called = [c for c in element.find(Call) if c.name not in torch.DIFFERENTIABLE]
        if (
            not called
            or retention.is_in_forward(built)
            or not graph_doubts.is_worth_asking(Turn(loop), ())
        ):
            continue
        if any(map(graph_doubts.runs_a_model, called)) and lengths.is_open_ended(loop):
            graph = tensors.graph_in(element)
            if graph and graph_doubts.is_unneeded(escape.uses_of([built]), loop):
                write = Write(built, element, (element,), "entry")
                link = graph_doubts.doubt_about_size(graph, Turn(loop))
                yield KeptGraph(built, write, graph, Turn(loop), (element,), None, link)


def _comprehensions(module: Module) -> Iterator[tuple[Node, Node, Repeater]]:
    for built in module.find(Comprehension):
        entry = built.element.children()[-1] if built.kind == "dict" else built.element
        if built.kind != "generator" or _is_collector(built.parent):
            yield built, entry, built


def _drained_generators(module: Module) -> Iterator[tuple[Node, Node, Repeater]]:
    for point in module.find(Yield):
        loops, function = loops_around(point), point.scope
        if not (loops and point.value and isinstance(function, Function)):
            continue
        for call in module.calls.get(function.name, ()):
            is_drained = call.parent is not None and _is_collector(call.parent)
            if (
                call.parent
                and is_drained
                and any(s.call is call for s in callers.calls_of(function))
            ):
                yield call.parent, point.value, loops[0]


def _is_collector(node: Node | None) -> bool:
    return isinstance(node, Call) and not node.receiver and node.name in python.COLLECTORS
