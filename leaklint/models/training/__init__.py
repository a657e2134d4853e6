"""What the libraries around torch do, and what users can declare of their own code."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cache, lru_cache

from leaklint.models import Patterns, torch


@dataclass(frozen=True)
class Model:
    """Each field is a set of names, and a key of `[tool.leaklint.models]`."""

    #: Subclasses of `nn.Module`, by their last name, for when their source is not there. A dotted
    #: name may have wildcards, and be a function's: what it matches is never read.
    module_classes: frozenset[str] = frozenset()
    #: Classes that are no modules, whatever those wildcards match. They are never read either.
    other_classes: frozenset[str] = frozenset()
    #: Packages whose every class and function gives a module.
    module_packages: frozenset[str] = frozenset()
    #: Class methods that give an instance.
    module_builders: frozenset[str] = frozenset()
    #: Those whose instance has no gradients, by their dotted names.
    frozen_builders: frozenset[str] = frozenset()
    #: Methods that give back the modules that they are given, or wrappers of them.
    module_wrappers: frozenset[str] = frozenset()
    #: What can be called on such a module to run a part of it. `package.name` is one package's.
    submodules: frozenset[str] = frozenset()
    #: Its methods that run with grad mode off.
    inference_methods: frozenset[str] = frozenset()
    #: Fields of a module's output that carry its graph. One without a wildcard is a single tensor.
    output_fields: frozenset[str] = frozenset()
    #: Methods that are called at every step.
    step_methods: frozenset[str] = frozenset()
    #: Their parameters that count the steps, and those that are given tensors.
    step_counters: frozenset[str] = frozenset()
    step_tensors: frozenset[str] = frozenset()
    #: Methods that are called at every epoch, or as seldom.
    epoch_methods: frozenset[str] = frozenset()
    #: Methods that are called at every step, and whose result is backpropagated.
    loss_methods: frozenset[str] = frozenset()
    #: Methods that are called with grad mode off.
    no_grad_methods: frozenset[str] = frozenset()
    #: Any methods that the library calls, with a shell's wildcards.
    callbacks: frozenset[str] = frozenset()
    #: Methods that backpropagate their receiver or their argument.
    backward_methods: frozenset[str] = frozenset()
    #: Methods, and functions by their dotted names, whose result has their argument's graph.
    graph_passers: frozenset[str] = frozenset()
    #: Methods that switch a module's gradients off.
    freezers: frozenset[str] = frozenset()
    #: What is in the name of a method that empties the state that its class declares by name.
    resets: frozenset[str] = frozenset()

    def __or__(self, other: Model) -> Model:
        return Model(**{name: getattr(self, name) | getattr(other, name) for name in FIELDS})

    def is_step(self, method: str) -> bool:
        return method in self.step_methods or method in self.loss_methods

    def is_module_class(self, name: str) -> bool:
        package, _, last = name.rpartition(".")
        if package == "torch.nn":
            return torch.is_layer(name)
        is_known = last in self.module_classes or self.describes(name)
        return is_known or package.startswith(tuple(self.module_packages))

    def describes(self, name: str) -> bool:
        """Whether a dotted name is of a module class that need not be read."""
        is_named = "." in name and _matches(name, self.module_classes)
        return is_named and not _matches(name, self.other_classes)

    def is_unread(self, name: str) -> bool:
        """Whether this stands in for the source of an installed class or function."""
        is_class = _matches(name, self.module_classes) or _matches(name, self.other_classes)
        return is_class or name in self.graph_passers

    def is_output_field(self, name: str) -> bool:
        return _matches(name, self.output_fields)

    def builds_frozen(self, builder: str) -> bool:
        return _matches(builder, self.frozen_builders)

    def is_submodule(self, owner: str, name: str) -> bool:
        return not self.submodules.isdisjoint((name, f"{owner.partition('.')[0]}.{name}"))


@cache
def _patterns(names: frozenset[str]) -> Patterns:
    return Patterns(names)


@lru_cache(maxsize=4096)
def _matches(name: str, patterns: frozenset[str]) -> bool:
    return name in _patterns(patterns)


FIELDS = tuple(field.name for field in fields(Model))

TORCH = Model(
    module_classes=frozenset({"ScriptModule"}),
    step_methods=torch.STEP_METHODS,
    backward_methods=frozenset({"backward"}),
    graph_passers=torch.LOSS_SCALERS | torch.GRAPH_PASSERS,
)
