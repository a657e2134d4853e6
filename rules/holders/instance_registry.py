from collections.abc import Iterator
from functools import partial

from leaklint_rules.holders.container_edits import weakly_held

from leaklint.analysis import handovers, heavy_objects, holders, references, releases
from leaklint.analysis.lifetime.handovers import Kept
from leaklint.analysis.lifetime.holders import Holder, Lifetime
from leaklint.facts.nodes import Class, Function, Module
from leaklint.facts.syntax import describe
from leaklint.rule import Evidence, Exposure, Leak, Severity, Watch, rule


@rule("LK101", "instance-registry", Severity.ERROR)
def instance_registry(module: Module) -> Iterator[Leak]:
    """Instances are added to a container that lives as long as the process, and nothing empties it.

    ## Why it leaks

    A list, set or dict on a class, in a module or on a module-level object keeps every instance
    alive with all its tensors, however the caller drops it. `gc.collect()` does not help. A bound
    method or a closure over `self` holds the instance just as well.

    ## Example

    ```python
    class Neuron(nn.Module):
        instances = []

        def __init__(self):
            super().__init__()
            Neuron.instances.append(self)
    ```

    ## Use instead

    ```python
    class Neuron(nn.Module):
        instances = weakref.WeakSet()

        def __init__(self):
            super().__init__()
            Neuron.instances.add(self)
    ```

    ## Fix

    Unsafe. The container becomes a weak one, if every use of it allows that and all that must change
    is in one file. A list that is indexed, or an instance that is built only to be registered, rules
    it out.

    ## Known limits

    Removal counts only where code in the project, other than its tests, runs it: a reset that is
    merely available is named in the help. A dict keyed by a name is taken for a table of definitions,
    and left alone, unless the class holds tensors or modules. Those of Keras 3.16, TensorFlow 2.22 and
    Flax NNX 0.12 count as torch's do, here and for LK103 and LK104.
    """
    for definition, instance in references.instances_in(module):
        for kept in handovers.kept_references(instance):
            store = kept.store
            holder = None if store.attribute else holders.holder_of(store.holder, kept.frame)
            if (
                holder is not None
                and holder.lifetime is Lifetime.PROCESS
                and holder.is_unbounded_container
                and _takes_a_new_entry(kept, definition)
                and not releases.is_emptied(holder.place, holder.base)
            ):
                yield _leak(module, definition, kept, holder)


def _takes_a_new_entry(kept: Kept, definition: Class) -> bool:
    key = kept.store.key
    if key is None or holders.is_ever_new(key):
        return True
    return (
        not holders.is_fixed_key(key, kept.frame) and heavy_objects.state_of(definition) is not None
    )


def _leak(module: Module, definition: Class, kept: Kept, holder: Holder) -> Leak:
    store, label = kept.store, holder.place.label
    reset = next(
        (r for r in releases.releases(holder.place) if isinstance(r.scope, Function)), None
    )
    advice = (
        f"hold the instances weakly (`weakref.WeakSet`), or remove each from `{label}` when done"
    )
    workaround = f"call `{label}.clear()` between models"
    if reset and isinstance(reset.scope, Function) and reset.scope.name != "__del__":
        name = reset.scope.qualified_name
        workaround = f"call `{name}()` between models"
        advice = f"`{name}()` empties it, but nothing calls it: call it between models, or hold them weakly"
    through = (
        f", through `{describe(kept.reference.node)}`"
        if kept.reference.kind in ("method", "closure")
        else ""
    )
    return Leak(
        store.node if store.node.module is module else kept.handovers[0],
        f"every `{definition.name}` stays alive in `{label}`{through}",
        advice,
        [
            *(Evidence(call, "the instance is handed over here") for call in kept.handovers[:1]),
            Evidence(store.node, "it is stored here"),
            Evidence(holder.origin, f"`{label}` lives as long as the process"),
            Evidence(reset, "this would release it, but never runs"),
        ],
        [Watch("registry", store.holder)],
        exposure=Exposure("instance", workaround, holder.place),
        repair=partial(weakly_held, definition, kept, holder),
    )
