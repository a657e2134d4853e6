"""Finds the tests that bound a container, or that keep a line from running on every iteration."""

from __future__ import annotations

from leaklint.analysis.core import flow, stores
from leaklint.analysis.core.answers import DISMISSED, Verdict
from leaklint.analysis.core.queries import current, once_per_module
from leaklint.analysis.core.stores import Store
from leaklint.analysis.core.values import CallPath, known_constant
from leaklint.analysis.infer import classes, inference, parameters
from leaklint.analysis.lifetime import lengths
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.analysis.provenance import history
from leaklint.facts.nodes import (
    Attribute,
    Block,
    Call,
    Choice,
    Constant,
    If,
    Jump,
    Loop,
    Name,
    Node,
    Operation,
    Parameter,
    Target,
    Text,
    Update,
)
from leaklint.facts.syntax import (
    Repeater,
    assigned_value,
    conditions,
    constant,
    describe,
    loops_around,
    method_call_on,
    same_expression,
    writer_of,
)
from leaklint.models import conventions, torch


def is_a_remainder(key: Node) -> bool:
    """Tell whether a key is a remainder such as `step % size`. `"step %d" % step` is none."""
    bindings = flow.definitions(key) if isinstance(key, Name) else ()
    values = [assigned_value(binding) for binding in bindings] or [key]
    return all(
        isinstance(value, Operation) and value.operator == "%" and not _may_format(value)
        for value in values
    )


def _may_format(remainder: Operation) -> bool:
    left = remainder.operands[0]
    return isinstance(left, Text) or isinstance(known_constant(inference.value_of(left)), str)


def cap(store: Store, turn: Turn) -> Verdict:
    """Dismiss a store under a test such as `len(samples) < 8` or `step == 0`."""
    doubt = None
    if turn.loop and not turn.path and _stops_early(turn.loop):
        doubt = "the loop may stop after a few steps"
    for test, outcome in conditions(store.node):
        if not isinstance(test, Operation):
            continue
        sizes = [call for call in test.find(Call) if call.name == "len" and call.arguments]
        if any(describe(call.arguments[0]) == describe(store.holder) for call in sizes):
            return DISMISSED
        is_bound = test.operator in (("<", "<=", "==") if outcome else (">", ">=", "!="))
        if not is_bound or _ends_the_loop(test, store.node):
            continue
        count = test.operands[0]
        counted = _loops_binding(count)
        is_step_number = isinstance(count, Name) and count.name in current().models.step_counters
        if turn.driver in counted or _is_counted_up(store, test, outcome):
            return DISMISSED
        if counted:
            doubt = f"the test of `{describe(count)}` may let it run only a few times"
        elif is_step_number:
            return DISMISSED
    return Verdict(missing_link=doubt)


def _ends_the_loop(test: Node, node: Node) -> bool:
    """Tell whether a test, as in `if step > last: break`, only says how long the node's loop is."""
    if not isinstance(test, Operation) or test.operator not in ("<", "<=", "==", "!=", ">", ">="):
        return False
    branches = (
        b for b in test.statement.children() if isinstance(b, Block) and not b.contains(node)
    )
    lasts = (last for branch in branches for last in branch.statements[-1:])
    exits = ("break", "return") if loops_around(test) else ()
    return any(isinstance(last, Jump) and last.kind in exits for last in lasts)


def _guards_of(node: Node) -> list[tuple[Node, bool]]:
    """Return the tests that let a node run, less those that only end a long loop."""
    loops = loops_around(node)
    is_long = bool(loops) and not _stops_early(loops[0])
    return [pair for pair in conditions(node) if not (is_long and _ends_the_loop(pair[0], node))]


def _loops_binding(variable: Node) -> list[Loop]:
    bindings = flow.definitions(variable) if isinstance(variable, Name) else ()
    return [writer for writer in map(writer_of, bindings) if isinstance(writer, Loop)]


def _stops_early(loop: Repeater) -> bool:
    """Tell whether a loop ends after a few iterations, by `if count == 10: break`."""
    breaks = (j for j in loop.find(Jump) if j.kind == "break" and loops_around(j)[0] is loop)
    branches = (jump.parent.parent for jump in breaks if jump.parent)
    tests = (branch.test for branch in branches if isinstance(branch, If))
    return any(
        isinstance(test, Operation)
        and test.operator in ("==", ">", ">=")
        and _counts_turns(test.operands[0])
        and constant(test.operands[1]) in range(lengths.FEW_ITERATIONS + 1)
        for test in tests
    )


def _is_counted_up(store: Store, test: Operation, outcome: bool) -> bool:
    """Tell whether the branch adds to the number that its test bounds, and its function never resets it."""
    count, owners = test.operands[0], test.module.owners
    same = (node for node in test.scope.find(type(count)) if same_expression(node, count))
    writes = [node for node in same if isinstance(node, Target) and node.written]
    if isinstance(count, Name) and owners[count] is owners.get(store.holder):
        # The two are started together, before the loop.
        writes = [write for write in writes if loops_around(write)[:1] == loops_around(test)[:1]]
    steps = [write for write in writes if _adds_to_itself(write)]
    return steps == writes and any((test, outcome) in conditions(step) for step in steps)


def _adds_to_itself(target: Node) -> bool:
    if isinstance(target.parent, Update):
        return target.parent.operator == "+"
    value = assigned_value(target)
    terms = value.operands if isinstance(value, Operation) and value.operator == "+" else ()
    return any(same_expression(term, target) for term in terms)


def runs_once(node: Node, turn: Turn | None = None) -> bool:
    """Tell whether a test keeps it from running again: `if not self.ready:`, or `if step == 0:`."""
    tests = (
        pair for pair in _guards_of(node) if not (turn and _is_of_an_inner_loop(pair[0], turn))
    )
    return any(_is_guard(test, outcome) for test, outcome in tests)


def _is_of_an_inner_loop(test: Node, turn: Turn) -> bool:
    """Tell whether it compares the variable of a loop that each of these iterations starts afresh."""
    counted = _loops_binding(test.operands[0]) if isinstance(test, Operation) else ()
    return any(loop is not turn.driver and turn.runs(loop) for loop in counted)


def is_asked_for_once(node: Node, turn: Turn) -> bool:
    """Tell whether a flag switches it on, and the loop's call sets one with `epoch == last` or the like."""
    tests = (test for site in (*turn.path[1:], node) for test, held in conditions(site) if held)
    flags = (b for test in tests if isinstance(test, Name) for b in flow.definitions(test))
    if not turn.path or not any(isinstance(flag, Parameter) for flag in flags):
        return False
    names = (name for argument in turn.path[0].arguments for name in argument.find(Name))
    given = [*turn.path[0].arguments, *(assigned_value(b) for n in names for b in flow.sources(n))]
    return any(getattr(g, "operator", "") == "==" and _is_guard(g, True) for g in given if g)


def _is_guard(test: Node, outcome: bool) -> bool:
    if isinstance(test, Choice) and test.operator == "or" and outcome:
        return all(_is_guard(option, outcome) for option in test.options)
    if any(call.name in ("hasattr", "getattr", "len") for call in test.find(Call)):
        return True
    if _switched_off(test, outcome):
        return True
    if not isinstance(test, Operation) or any(o.operator == "%" for o in test.find(Operation)):
        return False
    if test.operator in (("<", "<=") if outcome else (">", ">=")):
        return _counts_turns(test.operands[0])
    is_equal = test.operator in (("==", "in") if outcome else ("!=", "not in"))
    return is_equal and any(map(_counts_turns, test.operands))


@once_per_module
def _changes_in(scope: Node, kind: type[Node]) -> list[Node]:
    return [*filter(_is_changed, scope.find(kind))]


def _is_changed(mention: Node) -> bool:
    """Tell whether a variable or attribute is assigned, added to or changed in place here."""
    call = method_call_on(mention)
    is_written = any(getattr(node, "written", False) for node in (mention, mention.parent))
    return is_written or bool(
        stores.addition_to(mention) or (call and torch.is_in_place(call.name))
    )


def _counts_turns(operand: Node) -> bool:
    if isinstance(operand, Operation):
        return any(map(_counts_turns, operand.operands))
    if any(map(lengths.is_open_ended, _loops_binding(operand))):
        return True
    return isinstance(operand, Name | Attribute) and conventions.is_counter(operand.name)


def is_on_one_iteration(node: Node, driver: Node, sites: CallPath) -> bool:
    """Tell whether it runs only under a test such as `step == 0`, of a count that never starts again."""
    return any(
        isinstance(test, Operation)
        and test.operator == ("==" if outcome else "!=")
        and isinstance(constant(test.operands[1]), int)
        and conventions.is_counter(describe(test.operands[0]))
        and _only_rises(test.operands[0], driver, sites)
        for test, outcome in conditions(node)
    )


def _only_rises(count: Node, driver: Node, sites: CallPath) -> bool:
    if isinstance(count, Operation) and count.operator in "+*":
        return any(_only_rises(operand, driver, sites) for operand in count.operands)
    bindings = flow.definitions(count) if isinstance(count, Name) else ()
    if len(bindings) == 1 and (given := parameters.argument_on(sites, bindings[0])):
        return _only_rises(given, driver, sites)
    writers = [writer_of(binding) for binding in bindings if driver.contains(binding)]
    is_stepped = all(w is driver or (isinstance(w, Update) and w.operator == "+") for w in writers)
    return bool(bindings) and count.scope is driver.scope and is_stepped


def doubt_about_repeating(node: Node, turn: Turn) -> str | None:
    """Return the missing link of code that is guarded by a flag which the iteration then changes."""
    for site in (node, *turn.path):
        for test, outcome in _guards_of(site):
            is_inside = (
                not turn.loop or site.scope is not turn.loop.scope or turn.loop.contains(test)
            )
            if is_inside and (flag := _switched_off(test, outcome)):
                return f"it may run only once, as `{describe(flag)}` then changes"
    return None


def _switched_off(test: Node, outcome: bool) -> Node | None:
    """Return what a test asks to be unset, if its own branch sets that and no other puts it back."""
    if isinstance(test, Operation):
        is_unset = test.operator in (
            ("is", "==", "<", "<=") if outcome else ("is not", "!=", ">", ">=")
        )
        is_stale = test.operator == ("is not" if outcome else "is") and not test.find(Constant)
        is_missing = is_stale or test.operator == ("not in" if outcome else "in")
        if not is_missing and (
            not is_unset or constant(test.operands[-1], ...) not in (None, 0, False)
        ):
            return None
    for read in history.local_sources(test):
        if not isinstance(read, Name | Attribute) or read.written or classes.class_of_self(read):
            continue
        if loops_around(test) and not loops_around(read):
            continue  # it was read once, before the loop
        same = (c for c in _changes_in(test.scope, type(read)) if same_expression(c, read))
        changes = [other for other in same if other.id > test.id]
        inside = [
            (test, outcome) in conditions(other)
            or (isinstance(other.parent, Update) and (test, not outcome) not in conditions(other))
            for other in changes
        ]
        stays_true = (
            outcome
            and not isinstance(test, Operation)
            and any(constant(assigned_value(c), True) for c in changes)
        )
        if inside and all(inside) and not stays_true:
            return read
    return None
