"""What repeats a piece of code: a loop, a loop in a caller, or a framework at every step."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass

from leaklint.analysis.core.queries import current, once_per_module, summary
from leaklint.analysis.core.values import CALLER_DEPTH, Callee, CallPath, CallSite, Instance
from leaklint.analysis.infer import (
    callers,
    calls,
    classes,
    imports,
    inference,
)
from leaklint.analysis.infer.imports import is_library
from leaklint.analysis.lifetime import lengths
from leaklint.analysis.provenance.usage import calls_to
from leaklint.facts.nodes import (
    Call,
    Class,
    Function,
    Module,
    Name,
    Node,
    With,
)
from leaklint.facts.syntax import (
    Repeater,
    cell_of,
    loops_around,
)
from leaklint.models import conventions, torch

Driver = Repeater | Function | With

#: Repetition is handed down through this many calls, and a function keeps so many witnesses of it.
_MAX_PATH, _MAX_TURNS = 4, 24


@dataclass(frozen=True)
class Turn:
    """One way in which a node is repeated."""

    #: The loop; the method or hook that a framework calls at every step; or a notebook's cell.
    driver: Driver
    #: The calls from the driver down to the node's own function, outermost first.
    sites: CallPath = ()
    #: False for a method that is only supposed to be called again and again.
    is_seen: bool = True

    @property
    def path(self) -> tuple[Call, ...]:
        return tuple(site.call for site in self.sites)

    def is_nested_with(self, other: Turn) -> bool:
        """Tell whether both repeat a node by way of the same calls, so that one is around the other."""
        return all(a == b for a, b in zip(self.sites[::-1], other.sites[::-1], strict=False))

    def runs(self, node: Node) -> bool:
        """Tell whether a node is in the driver, or in a function on the way down from it."""
        return self.driver.contains(node) or any(
            s.callee.function is node.scope for s in self.sites
        )

    @property
    def loop(self) -> Repeater | None:
        return self.driver if isinstance(self.driver, Repeater) else None

    @property
    def is_request(self) -> bool:
        return isinstance(self.driver, Function) and callers.handles_requests(self.driver)

    @property
    def is_epoch(self) -> bool:
        driver = self.driver
        return isinstance(driver, Function) and driver.name in current().models.epoch_methods

    @property
    def description(self) -> str:
        if isinstance(self.driver, Function):
            pace = "request" if self.is_request else "epoch" if self.is_epoch else "step"
            return f"`{self.driver.name}` is called at every {pace}"
        return "this loop repeats it" if self.loop else "this cell can be run again"


def turns(node: Node) -> tuple[Turn, ...]:
    """Return the ways in which a node is repeated, nearest first."""
    return tuple(turn for turn in turns_and_reruns(node) if not isinstance(turn.driver, With))


def turns_and_reruns(node: Node) -> tuple[Turn, ...]:
    """Return the ways in which a node is repeated, and the notebook cells that run it."""
    found = _turns_at(node, _MAX_PATH, True)
    if not found and isinstance(node.scope, Function) and makes_one_update(node.scope):
        return (Turn(node.scope),)
    return tuple(found)


def _turns_at(node: Node, depth: int, in_packages: bool) -> list[Turn]:
    found = local_turns(node) + [Turn(cell) for cell in filter(None, [cell_of(node)])]
    return (
        [*found, *_turns_of(node.scope, depth, in_packages)]
        if isinstance(node.scope, Function)
        else found
    )


@summary()
def _turns_of(function: Function, depth: int, in_packages: bool) -> tuple[Turn, ...]:
    """Return the turns that run a function, those with the shortest paths first."""
    found: dict[object, Turn] = {function: Turn(function)} if is_step(function) else {}
    for site in callers.calls_of(function, CALLER_DEPTH, in_packages) if depth else ():
        for turn in _turns_at(
            site.call, depth - 1, callers.goes_on(in_packages, function, site.call)
        ):
            if site.call.scope is not function and all(
                s.callee.function is not function for s in turn.sites
            ):
                sites = (*turn.sites, site)
                found[turn.driver, sites] = Turn(turn.driver, sites)
    return tuple(sorted(found.values(), key=lambda turn: len(turn.sites)))[:_MAX_TURNS]


def makes_one_update(function: Function) -> bool:
    """Tell whether a method has a backward pass and an optimizer's step, in no loop."""
    made = (call for call in function.body.find(Call) if call.scope is function)
    names = {call.name for call in made if not loops_around(call)}
    is_training = "step" in names and not names.isdisjoint(current().models.backward_methods)
    return is_training and function.owner is not None and not function.name.startswith("test")


def local_turns(node: Node) -> list[Turn]:
    return [Turn(loop) for loop in loops_around(node) if lengths.is_open_ended(loop)]


def is_step(function: Function) -> bool:
    if callers.registered_as(function) in torch.HOOKS or callers.handles_requests(function):
        return True
    owner = function.owner
    if owner and function.name in current().models.epoch_methods:
        return True
    if owner is None or not current().models.is_step(function.name):
        return False
    if function.name == "__getitem__":
        return any(base.endswith("Dataset") for base in classes.foreign_bases(owner))
    return function.name != "forward" or classes.is_module(owner)


def runs_in(node: Node, driver: Node) -> bool:
    """Tell whether an iteration of a loop, or a call of a function, is seen to lead to this node."""
    return driver.contains(node) or bool(routes(node, driver))


def routes(node: Node, driver: Node) -> tuple[CallPath, ...]:
    """Return the ways in which it does. Those of a node in the driver itself have no calls."""
    if driver.contains(node):
        return ((),)
    return _routes(node.scope, driver, _MAX_PATH, True) if isinstance(node.scope, Function) else ()


def routes_in_turn(node: Node, turn: Turn) -> tuple[CallPath, ...]:
    """Return the ways in which a turn leads to a node, also from any function on the turn's own path.

    That path may already be as long as the calls that are followed from the driver.
    """
    found = routes(node, turn.driver)
    for depth, site in enumerate(turn.sites, 1):
        found = found or tuple(
            (*turn.sites[:depth], *r) for r in routes(node, site.callee.function)
        )
    return found


@summary()
def _routes(
    function: Function, driver: Node, depth: int, in_packages: bool
) -> tuple[CallPath, ...]:
    if function is driver.scope or not depth:
        return ()
    found: dict[object, CallPath] = {}
    for site in _ways_into(function, driver, in_packages):
        outer = site.call.scope
        onward = callers.goes_on(in_packages, function, site.call)
        inner = _routes(outer, driver, depth - 1, onward) if isinstance(outer, Function) else ()
        for route in ((),) if driver.contains(site.call) else inner:
            found.setdefault(((*route, site)[0], site), (*route, site))
    return tuple(found.values())[:_MAX_TURNS]


def _ways_into(function: Function, driver: Node, in_packages: bool) -> Iterator[CallSite]:
    """Yield its calls, and those that may be: by a method's name, or of what it is handed to."""
    yield from callers.calls_of(function, CALLER_DEPTH, in_packages)
    own = Callee(function, Instance(function.owner) if function.owner else None)
    yield from (CallSite(call, own) for call in callers.possible_calls_of(function, in_packages))
    for given in callers.handovers(function, in_packages):
        taker = next((outer for outer in given.ancestors() if isinstance(outer, Call)), None)
        yield from [CallSite(taker, own)] if taker and taker.scope is given.scope else ()
    # The driver's file is not among those that are read for callers if it is an example, say.
    for call in filter(driver.contains, driver.module.calls.get(function.name, ())):
        yield from (CallSite(call, c) for c in calls.callees(call) if c.function is function)


def calls_within(region: Node, depth: int = 3, by_any_name: bool = False) -> Iterator[Call]:
    """Yield the calls in a loop or function, and in the functions of its own file that those run."""
    seen, pending = {region}, [(region, depth)]
    for code, left in pending:
        for call in code.find(Call):
            yield call
            if left and (by_any_name or _may_be_its_own(call, region.module)):
                inner = {
                    callee.function: None
                    for callee in calls.callees(
                        call, CALLER_DEPTH if by_any_name else inference.depth_in(call.module)
                    )
                }
                pending += [(function, left - 1) for function in inner if function not in seen]
                seen.update(inner)


def _may_be_its_own(call: Call, module: Module) -> bool:
    """Tell whether it calls what the file defines or imports, a callback, or a step of training."""
    if conventions.is_training_step(call.name) and not is_library(module):
        return True
    is_given = isinstance(call.func, Name) and call.name in call.scope.bindings
    return call.name in _defined_names(module) or (is_given and not conventions.is_model(call.name))


@once_per_module
def _defined_names(module: Module) -> frozenset[str]:
    """Return the names under which the file can call code whose source may be known."""
    own = (scope.name for scope in (*module.find(Function), *module.find(Class)))
    return frozenset(own) | frozenset(module.bindings)


def is_called_in(driver: Node, names: Container[str]) -> bool:
    """Tell whether an iteration calls one of these, itself or through the project's functions."""
    return any(imports.foreign_name(c.func) in names for c in calls_within(driver)) or any(
        runs_in(call, driver) for call in calls_to(driver.module, names)
    )
