"""Finds the long-lived holders that gain an entry on every iteration, whatever its graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from leaklint.analysis import (
    callers,
    escape,
    expressions,
    flow,
    frequency,
    graph_doubts,
    history,
    holders,
    hooks,
    identity,
    imports,
    inference,
    kept_graphs,
    lengths,
    parameters,
    places,
    producers,
    references,
    releases,
    repetition,
    retention,
    stores,
    tensors,
    trainable,
    usage,
)
from leaklint.analysis.core.answers import DISMISSED, Check, Verdict, decide
from leaklint.analysis.core.queries import wants_possible
from leaklint.analysis.core.stores import Store
from leaklint.analysis.core.values import (
    Callee,
    CallPath,
    ClassObject,
    Instance,
    Plain,
    Unknown,
    contents,
)
from leaklint.analysis.dataflow.holders import Holder, Lifetime
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import (
    Attribute,
    Call,
    Constant,
    Function,
    Handler,
    If,
    Module,
    Name,
    Node,
    Operation,
    Parameter,
    Slice,
    Subscript,
    Text,
)
from leaklint.facts.syntax import (
    constant,
    entries,
    functions_around,
    loop_header,
    loops_around,
    method_call_on,
    root_of,
    same_expression,
)
from leaklint.findings import ALL_NEEDED
from leaklint.models import arrays, conventions, python, torch

_FEW_KEYS = "it is not known how many keys there are"


@dataclass(frozen=True)
class Growth:
    store: Store
    holder: Holder
    turn: Turn
    #: Whether only the backward pass takes entries out, which evaluation never runs.
    waits_for_backward: bool = False
    missing_link: str | None = None


def growing_holders(module: Module) -> Iterator[Growth]:
    """Yield one for each holder, and a likely one where there is a choice."""
    joins = (
        stores.joined_to(a) for named in module.attributes.values() for a in named if a.written
    )
    candidates = (*stores.additions(module), *filter(None, joins))
    found = [grown for store in candidates for grown in _of_store(store)]
    if wants_possible() and usage.is_torchs(module):
        found += filter(None, map(_gathered_results, stores.additions(module)))
    graphs = kept_graphs.in_module(module) if found else ()
    seen = {kept.place for kept in graphs if not kept.missing_link}
    doubted = {kept.place for kept in graphs}
    for grown in sorted(found, key=lambda grown: bool(grown.missing_link)):
        if grown.holder.place not in (seen | doubted if grown.missing_link else seen):
            seen.add(grown.holder.place)
            yield grown


def _of_store(store: Store) -> Iterator[Growth]:
    function = store.node.scope
    holder = None if isinstance(store.value, Constant | Text) else _lasting_holder(store)
    if holder is None or _is_plain(store.value):
        return
    may_be_heavy = tensors.may_be_in(store.value) or producers.holds_arrays(store.value, ())
    is_asked = wants_possible() and (may_be_heavy or usage.is_torchs(function.module))
    if not (may_be_heavy or is_asked or _is_handed_down(store.value)):
        return
    # Entries of unknown size count only where they are stored for as long as the job runs.
    is_open = is_asked and not _is_light(store)
    turns = [
        (turn, same)
        for turn, same in retention.turns_outlived(store.holder)
        if not retention.bound_verdict(store, same, turn).is_dismissed
        if is_heavy(store, turn.sites)
        or (is_open and (may_be_heavy or not turn.loop or lengths.runs_over_data(turn.loop)))
    ]
    is_candidate = not turns and (is_open or (may_be_heavy and is_heavy(store, ())))
    if is_candidate and isinstance(function, Function) and _may_grow_by_call(store, holder):
        turns = [(Turn(function, is_seen=False), holder)]
    for turn, same in turns:
        waits = _waits_for_backward(store, same)
        verdict = decide(_checks(store, same, turn, waits))
        if not verdict.is_dismissed:
            yield Growth(store, same, turn, waits, verdict.missing_link)
            if not verdict.missing_link:
                return


def _lasting_holder(store: Store) -> Holder | None:
    """Return the container that a store adds to, if that outlives the store's function."""
    function = store.node.scope
    if isinstance(store.key, Constant):
        return None
    holder = holders.holder_or_field(store.holder) if retention.may_outlive(store.holder) else None
    if holder is None or (holder.is_parameter and holder.place.owner is function):
        return None
    if function.name in python.CONSTRUCTORS and holder.lifetime is not Lifetime.PROCESS:
        return None
    # A function's own variables go when it returns, and so do the objects that it has built.
    root = holders.holder_of(root_of(holder.base)) or holder
    if isinstance(function, Function) and root.is_own_variable:
        return None
    is_known = (
        holder.is_parameter or holder.is_unbounded_container or stores.joined_to(store.holder)
    )
    return (
        holder
        if is_known or (wants_possible() and retention.may_be_a_list(store, holder))
        else None
    )


def _is_handed_down(value: Node) -> bool:
    """Tell whether it is a parameter, which only the whole way from a loop may show to be heavy."""
    given = flow.definitions(value) if isinstance(value, Name) else ()
    return len(given) == 1 and isinstance(given[0], Parameter) and not given[0].annotation


def _gathered_results(store: Store) -> Growth | None:
    """Return results that a loop collects on the device, or for as long as it trains."""
    loops = [
        t
        for t in repetition.local_turns(store.node)
        if t.loop and graph_doubts.is_a_pass_over_data(t.loop)
    ]
    if not loops or retention.is_in_forward(store.node):
        return None
    made = producers.producers(store.value, (), torch.SHAPE_KEEPERS - {"cpu"})
    is_off_the_device = any(getattr(source, "name", "") == "cpu" for source in made)
    is_on_the_device = not is_off_the_device and producers.holds_bulk(store.value, ())
    if not (is_on_the_device or (graph_doubts.trains(loops[-1].driver) and is_heavy(store, ()))):
        return None
    outermost = loops_around(store.node)[-1]
    if not graph_doubts.names_a_model(outermost) and not any(
        map(graph_doubts.runs_a_model, outermost.find(Call))
    ):
        return None
    for turn in loops:
        holder = retention.outliving(store.holder, turn)
        if not holder or not retention.adds_an_entry(store, holder, turn) or view_in(store, turn):
            continue
        uses = escape.uses_of(places.reads(holder.place))
        if not uses.backward and not retention.is_released(holder, turn):
            return Growth(store, holder, turn, missing_link=ALL_NEEDED)
    return None


def _may_grow_by_call(store: Store, holder: Holder) -> bool:
    """Tell whether a store that no loop is seen to run may add an entry on every call."""
    if holder.lifetime is Lifetime.CALL:
        return False
    if store.key is None:
        is_seen = any(turn.sites or not turn.loop for turn in repetition.turns(store.node))
        return not is_seen and frequency.may_run_often(store.node)
    given = (s for s in history.key_sources(store.key) if isinstance(s, Parameter))
    is_asked_for = any(parameter.name not in ("self", "cls") for parameter in given)
    is_counted = conventions.is_counter(getattr(store.key, "name", ""))
    is_new = identity.is_ever_new(store.key) or _waits_for_backward(store, holder)
    return is_asked_for or is_counted or is_new


def _checks(store: Store, holder: Holder, turn: Turn, waits: bool) -> Iterator[Check]:
    """Yield what speaks against a leak. `waits` is for a holder that only backward passes empty."""
    hooked = hooks.registrations_of(turn.driver)
    is_local = holder.lifetime is Lifetime.CALL and holder.base.scope is holder.place.owner
    yield Verdict((is_local and not hooked) or _is_held_anyway(store.value, turn))
    if {container.kind for container in holder.containers} == {"set"}:
        yield "the same entries may come back" if is_heavy(store, turn.sites) else DISMISSED
    yield None if waits else _doubt_about_pace(store, turn)
    yield None if is_heavy(store, turn.sites) else "it is not known how large the entries are"
    yield retention.bound_verdict(store, holder, turn)
    yield Verdict(holder.lifetime is Lifetime.INSTANCE and frequency.is_setup(store.node.scope))
    yield Verdict(any(map(hooks.repeated_on_one_owner, hooked)) or _has_its_own_rule(store, turn))
    turns = [other for other in repetition.turns(store.node) if turn.is_nested_with(other)]
    around = turns if turn.is_seen else [turn]
    release = _doubt_about_backward(store) if waits else retention.recurring_release(holder, around)
    if (
        release == DISMISSED
        and store.key
        and not turn.loop
        and _is_removed_by_key_elsewhere(holder)
    ):
        release = "other functions remove its entries, and it is not known whether they remove all"
    yield release
    is_one_pass = turn.loop is not None or graph_doubts.only_collects(turn.driver)
    if (is_one_pass or any(r.is_removed for r in hooked)) and is_used_whole(holder, store):
        # What an object gathers for as long as it is trained has no end, as a replay buffer has none.
        is_an_objects = isinstance(holder.base, Attribute)
        is_trained = any(graph_doubts.trains(other.driver) for other in turns if other.loop)
        if not (is_an_objects and turn.sites and is_trained):
            is_long = not turn.loop or lengths.runs_over_data(turn.loop)
            yield ALL_NEEDED if (is_an_objects and is_long) or is_trained else DISMISSED


def _is_removed_by_key_elsewhere(holder: Holder) -> bool:
    """Tell whether entries go only one at a time, when other code is done with each."""
    return all(
        release.scope is not holder.base.scope
        and (isinstance(release, Subscript) or getattr(release, "name", "") == "pop")
        and not any(call.name == "len" for call in release.scope.find(Call))
        for release in releases.releases(holder.place)
    )


def _has_its_own_rule(store: Store, turn: Turn) -> bool:
    """Tell whether the entries are instances, models, views, exceptions or a caller's graphs."""
    function = store.node.scope
    instance = parameters.self_parameter(function) if isinstance(function, Function) else None
    if instance and any(kept.store == store for kept in references.kept_references(instance)):
        return True
    found = (kept for call in turn.path for kept in kept_graphs.in_module(call.module))
    if tensors.graph_in(store.value, turn.sites) and any(
        kept.write.node is store.node and not kept.missing_link for kept in found
    ):
        return True
    names = [entry for entry in entries(store.value) if isinstance(entry, Name)]
    is_caught = any(isinstance(b.parent, Handler) for name in names for b in flow.definitions(name))
    values = (inference.value_of(name, turn.sites) for name in names)
    has_models = any(trainable.is_module(atom) for value in values for atom in value)
    is_of_objects = (is_caught or has_models) and not is_heavy(store, turn.sites)
    return bool(view_in(store, turn)) or is_of_objects


def _waits_for_backward(store: Store, holder: Holder) -> bool:
    """Tell whether only backward passes take out what is stored whether or not one will follow."""
    asked = {attribute.name for attribute in store.node.scope.find(Attribute)}
    if not asked.isdisjoint(torch.GRAD_TESTS) or "backward" not in store.node.module.text:
        return False
    found = releases.releases(holder.place)
    return bool(found) and all(map(_runs_in_backward, found)) and not _runs_in_backward(store.node)


def _runs_in_backward(node: Node) -> bool:
    function = node.scope
    if not isinstance(function, Function):
        return False
    takes_context = [parameter.name for parameter in function.parameters[:1]] == ["ctx"]
    if takes_context and function.name.endswith(("backward", "setup_context")):
        return True
    hooked = (r for r in hooks.registrations(node.module) if r.call.name in torch.BACKWARD_HOOKS)
    return any(repetition.runs_in(node, hook) for found in hooked for hook in found.functions)


def _doubt_about_backward(store: Store) -> str | None:
    if any(attribute.name == "training" for attribute in store.node.scope.find(Attribute)):
        return "it may be stored only in training mode, where a backward pass is likely to follow"
    owner = next((f.owner for f in functions_around(store.node) if f.owner), None)
    is_paired = owner and any(map(escape.is_backward, owner.find(Call)))
    return "its class goes backward itself, perhaps after every forward pass" if is_paired else None


def is_heavy(store: Store, sites: CallPath) -> bool:
    return producers.holds_bulk(store.value, sites) or producers.holds_arrays(store.value, sites)


def view_in(store: Store, turn: Turn) -> Node | None:
    """Return the view, if what it is cut from is computed anew on each iteration."""
    view = producers.small_view(store.value, turn.sites)
    if not isinstance(view, Subscript):
        return view
    if sum(_is_cut_from(entry, view.value) for entry in entries(store.value)) > 1:
        return None  # several columns of a table are much of it
    if imports.is_library(view.module) and not producers.is_model_output(view.value, turn.sites):
        return None  # a package's own tensor code knows its shapes, which are not known here
    is_fresh = not turn.runs(view) or identity.identity_of(view.value, turn) is Identity.FRESH
    is_hooked = (
        turn.loop is None and callers.registered_as(view.scope)
        if isinstance(view.scope, Function)
        else False
    )
    return view if is_fresh or is_hooked else None


def _is_cut_from(entry: Node, whole: Node) -> bool:
    return isinstance(entry, Subscript) and same_expression(entry.value, whole)


def _doubt_about_pace(store: Store, turn: Turn) -> str | None:
    key, loop = store.key, turn.loop
    if not turn.is_seen:
        return (
            _FEW_KEYS
            if key and not identity.is_ever_new(key)
            else f"no loop is seen to call `{store.node.scope.name}`"
        )
    if turn.is_epoch:
        return "it grows only once an epoch"
    if loop is None or key is None or identity.is_ever_new(key):
        return None
    # Many loops go over a few names or layers, whose keys come back.
    is_long = lengths.runs_over_data(loop) or lengths.header_says(loop, conventions.is_file)
    is_counted = getattr(loop_header(loop)[0], "name", "") == "range"
    parts = (getattr(source, "name", "") for source in history.key_sources(key))
    return (
        None if is_long or is_counted or any(map(conventions.is_input_size, parts)) else _FEW_KEYS
    )


def _is_held_anyway(value: Node, turn: Turn) -> bool:
    """Tell whether it is an entry of another container, which outlives the loop too."""
    return isinstance(value, Subscript) and identity.identity_of(value.value, turn) is Identity.SAME


def is_memo(store: Store) -> bool:
    """Tell whether its own function first looks for the key, as that of a cache does."""
    same = [
        n for n in store.node.scope.find(type(store.holder)) if same_expression(n, store.holder)
    ]
    return store.key is not None and any(
        (isinstance(read.parent, Operation) and read.parent.operator in ("in", "not in"))
        or ((call := method_call_on(read)) and call.name == "get")
        for read in same
        if read.id < store.holder.id
    )


def is_used_whole(holder: Holder, store: Store) -> bool:
    """Tell whether anything reads more of it than its size and its ends."""
    for read in places.reads(holder.place):
        if stores.addition_to(read) or store.node.contains(read):
            continue
        parent = read.parent
        if isinstance(parent, Subscript):
            is_tail = (
                isinstance(parent.index, Slice) and parent.index.lower and not parent.index.upper
            )
            is_lookup = store.key is not None and (read.scope is store.node.scope or is_memo(store))
            if not (
                isinstance(constant(parent.index), int)
                or is_tail
                or is_lookup
                or stores.addition_to(parent)
            ):
                return True
        elif isinstance(parent, Call) and parent.name == "len":
            continue
        elif isinstance(parent, Operation) and parent.operator == "+":
            return True  # it is joined to another
        elif isinstance(parent, Attribute):
            if parent.name not in python.REMOVERS | {"get"}:
                return True
        elif not isinstance(parent, If | Operation):
            return True
    return False


def _is_plain(value: Node) -> bool:
    """Tell whether it is a number, a function or an empty container."""
    if tensors.cuts_graph(value) and getattr(value, "name", "") in ("item", "float", "int"):
        return True
    return all(
        isinstance(atom, Callee | ClassObject)
        or (isinstance(atom, Plain) and atom.value is not ...)
        for atom in contents(expressions.symbolic(value))
    )


def _is_light(store: Store) -> bool:
    """Tell whether the entries are numbers, strings or functions, or are named as those are."""
    if tensors.may_be_in(store.value) and producers.holds_bulk(store.value, ()):
        return False
    if producers.holds_arrays(store.value, ()):
        return False
    made = producers.producers(store.value, (), frozenset())
    if any(isinstance(node, Call) and _may_give_an_array(node) for node in made):
        return False
    terms = (n for node in made for n in (node.operands if isinstance(node, Operation) else [node]))
    if all(isinstance(n, Constant) or conventions.is_small(getattr(n, "name", "")) for n in terms):
        return True
    value = contents(inference.value_of(store.value))
    return not any(isinstance(a, Unknown | Instance) or trainable.is_module(a) for a in value)


def _may_give_an_array(call: Call) -> bool:
    is_a_librarys = imports.foreign_name(call.func).startswith(("numpy.", "cv2.", "PIL."))
    return call.name in arrays.CONVERTERS or (is_a_librarys and call.name not in torch.REDUCTIONS)
