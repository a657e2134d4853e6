"""What the libraries around torch do, and what users can declare of their own code."""

from __future__ import annotations

from dataclasses import dataclass, fields

from leaklint.models import torch


@dataclass(frozen=True)
class Model:
    """Each field is a set of names, and a key of `[tool.leaklint.models]`."""

    #: Subclasses of `nn.Module`, by their last name, for when their source is not there.
    module_classes: frozenset[str] = frozenset()
    #: Packages whose every class and function gives a module.
    module_packages: frozenset[str] = frozenset()
    #: Class methods that give an instance.
    module_builders: frozenset[str] = frozenset()
    #: Fields of a module's output that carry its graph.
    output_fields: frozenset[str] = frozenset()
    #: Methods that are called at every step.
    step_methods: frozenset[str] = frozenset()
    #: Their parameters that count the steps.
    step_counters: frozenset[str] = frozenset()
    #: Methods that are called at every step, and whose result is backpropagated.
    loss_methods: frozenset[str] = frozenset()
    #: Methods that are called with grad mode off.
    no_grad_methods: frozenset[str] = frozenset()
    #: Any methods that the library calls, with a shell's wildcards.
    callbacks: frozenset[str] = frozenset()
    #: Methods that backpropagate their receiver or their argument.
    backward_methods: frozenset[str] = frozenset()
    #: Methods whose result has their argument's graph.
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
        return last in self.module_classes or package.startswith(tuple(self.module_packages))


FIELDS = tuple(field.name for field in fields(Model))

TORCH = Model(
    module_classes=frozenset({"ScriptModule"}),
    step_methods=torch.STEP_METHODS,
    backward_methods=frozenset({"backward"}),
    graph_passers=torch.LOSS_SCALERS,
)
