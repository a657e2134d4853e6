"""The calls that a file repeats into installed packages, and what those run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from leaklint.analysis import (
    calls,
    classes,
    evaluate,
    grad_mode,
    handovers,
    holders,
    identity,
    releases,
    repetition,
    retention,
    second_order,
    trainable,
    usage,
)
from leaklint.analysis.core.queries import current
from leaklint.analysis.core.values import Callee, Frame, Instance, atoms
from leaklint.analysis.lifetime.holders import Place
from leaklint.analysis.lifetime.identity import Identity
from leaklint.analysis.lifetime.repetition import Turn
from leaklint.facts.nodes import Call, Comprehension, Function, Module, Node, With
from leaklint.models import python

_MAX_FUNCTIONS = 40
_MAX_MODULES = 6
#: Of a package's files.
_TORCH_SHARE = 0.05


@dataclass(frozen=True)
class LibraryCall:
    call: Call
    #: The packages' functions that it runs.
    functions: tuple[Function, ...]
    turns: tuple[Turn, ...]

    @property
    def modules(self) -> list[Module]:
        return list(dict.fromkeys(function.module for function in self.functions))[:_MAX_MODULES]

    def runs(self, node: Node) -> bool:
        return any(function.contains(node) for function in self.functions)

    @property
    def _object(self) -> Node | None:
        """The expression for the object that is used; None where the call builds it."""
        if self.functions[0].name == "__init__":
            return None
        is_method = self.call.receiver and self.call.name == self.functions[0].name
        return self.call.receiver if is_method else self.call.func

    @property
    def construction(self) -> Node | None:
        made = atoms(evaluate.value_of(self._object), Instance) if self._object else []
        return made[0].site if made else None

    def repetition(self, per: str) -> Turn | None:
        """The loop that makes a leak of each object, or of each call, add up."""
        used = self._object
        for turn in self.turns:
            if isinstance(turn.driver, With) and per == "call":
                continue  # a cell is run again a few times, not at every step
            if used is None:
                adds_up = _drops_it(self.call, turn)
            elif self.functions[0].owner is None:
                adds_up = per == "call" or any(
                    identity.identity_of(a, turn) is Identity.FRESH for a in self.call.arguments
                )
            else:
                wanted = Identity.FRESH if per == "instance" else Identity.SAME
                adds_up = identity.identity_of(used, turn) is wanted
            if adds_up:
                return turn
        return None


def repeated_calls(module: Module) -> Iterator[LibraryCall]:
    if not any(map(_uses_torch, _packages_imported(module))):
        return
    for call in module.find(Call):
        if evaluate.foreign_name(call.func) or not (turns := repetition.turns_and_reruns(call)):
            continue
        if any(
            _is_elsewhere(c.function, module) and _may_hold_tensors(c) for c in calls.callees(call)
        ):
            yield LibraryCall(call, tuple(functions_run(call, module)), turns)


def _may_hold_tensors(callee: Callee) -> bool:
    """Of code that does not use torch, only constructors are followed: they may register."""
    owner = callee.receiver.definition if callee.receiver else None
    homes = [callee.function, *(classes.ancestry(owner) if owner else ())]
    is_likely = callee.function.name == "__init__" or any("torch" in h.module.text for h in homes)
    return is_likely and _uses_torch(callee.function.module.path)


def _packages_imported(module: Module) -> Iterator[Path]:
    state = current()
    own = state.program.project(module)
    for name in sorted(usage.packages_of(module)):
        path = state.program.find_module(name, module, state.environment)
        if path and state.program.is_in_another_package(path, own):
            yield path


def _uses_torch(path: Path) -> bool:
    """Following calls into a large package that only knows of torch, as SymPy does, takes minutes."""
    return current().program.share_mentioning(path, "torch") >= _TORCH_SHARE


def _is_elsewhere(function: Function, module: Module) -> bool:
    program = current().program
    return program.is_in_another_package(function.module.path, program.project(module))


def functions_run(call: Call, module: Module) -> list[Function]:
    found: dict[Function, None] = {}
    pending: list[tuple[Call, Frame | None]] = [(call, None)]
    for site, frame in pending:
        for callee in calls.callees(site, frame) if len(found) < _MAX_FUNCTIONS else ():
            function, inner = callee.function, calls.enter(callee, site, frame)
            if inner and function not in found and _is_elsewhere(function, module):
                found[function] = None
                pending += [(c, inner) for c in function.body.find(Call) if c.scope is function]
    return list(found)


def _drops_it(call: Call, turn: Turn) -> bool:
    """Whether each turn's object is let go, rather than made part of something larger."""
    if turn.driver.scope.name in python.CONSTRUCTORS:
        return False
    made: Node = (*turn.path, call)[0]
    while isinstance(made.parent, Call) and _is_model(made.parent):  # as in `Sequential(made)`
        made = made.parent
    if not _is_model(made):
        return True
    is_attached = isinstance(made.parent, Call) and made.parent.name in ("add_module", "setattr")
    if is_attached or isinstance(turn.driver, Comprehension):
        return False
    kept_in = (holders.holder_of(store.holder) for store in handovers.containers_reached(made))
    return all(holder and retention.is_released(holder, Turn(turn.driver)) for holder in kept_in)


def _is_model(node: Node) -> bool:
    return any(isinstance(a, Instance) or trainable.is_module(a) for a in evaluate.value_of(node))


def collects(turn: Turn) -> bool:
    return any(
        evaluate.foreign_name(c.func) == "gc.collect" for c in repetition.calls_within(turn.driver)
    )


def keeps_no_graph(use: LibraryCall, turn: Turn, per: str) -> bool:
    if grad_mode.at(use.call, turn.frame) is not grad_mode.ON:
        return True
    resets = second_order.grad_resets(use.call.module)
    return per == "instance" and second_order.is_followed_by(use.call, resets)


def empties(place: Place, turn: Turn) -> bool:
    """Whether the loop empties a package's holder, itself or through the package."""
    inside = {release.scope for release in releases.releases(place)}
    module = turn.driver.module
    for call in repetition.calls_within(turn.driver):
        if inside.intersection(functions_run(call, module)):
            return True
    return any(repetition.runs_in(r, turn.driver) for r in releases.releases_in(place, module))
