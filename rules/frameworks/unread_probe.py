from collections.abc import Iterator

from leaklint_rules.frameworks import probes

from leaklint.analysis import repetition
from leaklint.facts.nodes import Module
from leaklint.facts.syntax import describe, loops_around
from leaklint.models import nengo
from leaklint.rule import Evidence, Leak, Severity, Watch, rule


@rule("LK502", "unread-probe", Severity.WARNING)
def unread_probe(module: Module) -> Iterator[Leak]:
    """A `nengo.Probe` records data that nothing reads.

    ## Why it leaks

    A probe records every value of its target at every step of every example, whether or not anything
    reads it. Probes on hidden layers soon outweigh the model. Measured on Nengo 3.2 and NengoDL 3.6:
    a probe on 500 neurons keeps 4 KB a step.

    ## Example

    ```python
    with nengo.Network() as network:
        layers = [nengo.Ensemble(500, 1) for _ in range(9)]
        probes = [nengo.Probe(layer.neurons) for layer in layers]
    with nengo.Simulator(network) as sim:
        sim.run(60)
    print(sim.data[probes[-1]])
    ```

    ## Use instead

    ```python
    with nengo.Network() as network:
        layers = [nengo.Ensemble(500, 1) for _ in range(9)]
        probe = nengo.Probe(layers[-1].neurons)
    with nengo.Simulator(network) as sim:
        sim.run(60)
    print(sim.data[probe])
    ```

    ## Known limits

    The file must build the simulator too. A probe on every layer is left alone if all of them are
    read, and so is any probe in a file that walks the network's probes or the results as a whole.
    `--confirm` needs a loop that steps the simulator, and counts what all of its probes record.
    """
    for probe in probes.unread(module):
        steps = [c for c in probes.simulator_calls(module, *nengo.STEPPERS) if repetition.turns(c)]
        loop = next(iter(loops_around(probe)), None)
        target = describe(probe.argument(0, "target"))
        yield Leak(
            probe,
            f"a probe is added to every `{target}`, and records each step though not all are read"
            if loop
            else f"this probe records `{target}` at every step, and nothing reads its data",
            "probe only what is read; `sample_every` thins out the rest",
            [Evidence(loop, "this loop adds them")],
            [Watch("recorded", step) for step in steps],
        )
