from collections.abc import Iterator
from functools import partial

from leaklint_rules.cycles import bound_methods, self_cycles

from leaklint.analysis import heavy_objects
from leaklint.facts.nodes import Module
from leaklint.facts.syntax import describe
from leaklint.rule import COLLECT_BETWEEN_MODELS, Evidence, Leak, Severity, Watch, rule


@rule("LK201", "bound-method-on-self", Severity.WARNING)
def bound_method_on_self(module: Module) -> Iterator[Leak]:
    """An object that holds tensors stores a bound method of its own, or a closure over itself.

    ## Why it leaks

    The object now refers to itself, so dropping it frees nothing until Python's cycle collector
    runs. The collector counts objects, not bytes: a full GPU never triggers it, and dozens of dead
    models can pile up in between. A lambda, a nested function or a `functools.partial` over `self`
    makes the same cycle, as does a dict or list of them.

    ## Example

    ```python
    class Neuron(nn.Module):
        def __init__(self, subtract):
            super().__init__()
            self.register_buffer("level", torch.ones(1))
            self.reset = self._subtract if subtract else self._zero

        def _subtract(self, x): ...
        def _zero(self, x): ...
    ```

    ## Use instead

    ```python
    class Neuron(nn.Module):
        def __init__(self, subtract):
            super().__init__()
            self.register_buffer("level", torch.ones(1))
            self.subtract = subtract

        def reset(self, x):
            return self._subtract(x) if self.subtract else self._zero(x)
    ```

    ## Fix

    Unsafe. The method's name is stored, and a property looks it up. A lambda becomes a method, and a
    `partial` or a table of methods a property. There is no fix if the attribute may also be given
    something else.

    ## Known limits

    Only classes that hold buffers, parameters, tensors or child modules, their own, inherited or a
    subclass's, are reported. A weak reference to `self` also ends the cycle, but
    breaks `deepcopy` and pickling.

    It applies to `tf.Module`, Flax NNX and classes that hold their arrays (TensorFlow 2.22, Flax 0.12).
    A Keras 3 layer waits for the collector in any case, and is left alone, as is `jax.jit` of a method.
    """
    for cycle in self_cycles.self_cycles(module):
        state = (
            heavy_objects.state_delayed_by_a_cycle(cycle.definition)
            if cycle.is_through_function
            else None
        )
        if state is None:
            continue
        first, *others = cycle.stores
        held = first.reference
        what = (
            f"its own method `{describe(held.node)}`"
            if held.kind == "method"
            else "a closure over itself"
        )
        yield Leak(
            cycle.site(first),
            f"`{cycle.definition.name}` stores {what} in `{cycle.attribute}`, "
            "so its tensors are not freed until the cycle collector runs",
            "store the choice (a name or a flag) and look the method up when it is called",
            [
                *(Evidence(cycle.site(kept), "it is also stored here") for kept in others[:3]),
                Evidence(first.store.node, "it is stored here"),
                Evidence(state, "this is what the cycle keeps"),
            ],
            [Watch("cycle", *cycle.link(kept)) for kept in cycle.stores],
            exposure=COLLECT_BETWEEN_MODELS,
            repair=partial(bound_methods.looked_up_when_called, cycle),
        )
