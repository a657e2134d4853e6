from collections.abc import Iterator

from leaklint_rules.holders import libraries
from leaklint_rules.holders.libraries import LibraryCall

from leaklint.analysis.core.queries import current, session
from leaklint.catalogue import all_rules
from leaklint.facts.nodes import (
    Module,
    Node,
    With,
)
from leaklint.facts.syntax import describe
from leaklint.rule import (
    COLLECT_BETWEEN_MODELS,
    Evidence,
    Leak,
    Rule,
    Severity,
    repeated_by,
    rule,
)


@rule("LK110", "leak-in-library", Severity.ERROR)
def leak_in_library(module: Module) -> Iterator[Leak]:
    """A loop repeats a call that leaks inside an installed package.

    ## Why it leaks

    The fault is in the package, but the memory is lost in your loop. leaklint reads the installed
    source, applies the other rules to what the call runs, and reports here, with the package's line
    and what you can do without changing it.

    With snnTorch 0.9.1 installed, whose neurons add themselves to a class-level list:

    ## Example

    ```python
    import snntorch

    for beta in (0.5, 0.7, 0.9):
        neuron = snntorch.Leaky(beta=beta)
    ```

    ## Use instead

    ```python
    import gc
    import snntorch

    for beta in (0.5, 0.7, 0.9):
        neuron = snntorch.Leaky(beta=beta)
        snntorch.SpikingNeuron.init()
        gc.collect()
    ```

    ## Known limits

    One model that is built once is not reported, however many layers a loop gives it. Only the
    worst leak of each call is shown, with its own severity. torch itself is not read, and neither
    is a package that is not in the environment, or in which hardly any file mentions torch.
    """
    reported: set[Node] = set()
    for use in libraries.repeated_calls(module):
        inside = (pair for source in use.modules for pair in _leaks_in(source))
        exposed = [
            (r, leak) for r, leak in inside if leak.node not in reported and _is_exposed(use, leak)
        ]
        if not exposed:
            continue
        reported.update(leak.node for _, leak in exposed)
        inner_rule, leak = min(
            exposed, key=lambda pair: (pair[1].severity or pair[0].severity) is not Severity.ERROR
        )
        assert leak.exposure is not None
        turn = use.repetition(leak.exposure.per)
        yield Leak(
            use.call,
            f"`{describe(use.call.func)}` leaks inside "
            f"{current().program.release_of(leak.node.module)}: {leak.message}",
            leak.exposure.workaround,
            [
                Evidence(leak.node, f"the leak is here ({inner_rule.code})"),
                Evidence(use.construction, "the object is built here"),
                *repeated_by(turn),
            ],
            leak.watches,
            turn.driver if turn else None,
            severity=leak.severity or inner_rule.severity,
        )


def _is_exposed(use: LibraryCall, leak: Leak) -> bool:
    exposure = leak.exposure
    turn = use.repetition(exposure.per) if exposure and use.runs(leak.node) else None
    if exposure is None or turn is None:
        return False
    if exposure is COLLECT_BETWEEN_MODELS:
        return not isinstance(turn.driver, With) and not libraries.collects(turn)
    is_safe = exposure.needs_grad and libraries.keeps_no_graph(use, turn, exposure.per)
    return not is_safe and not (exposure.place and libraries.empties(exposure.place, turn))


def _leaks_in(source: Module) -> list[tuple[Rule, Leak]]:
    program, environment = current().program, current().environment

    def find() -> list[tuple[Rule, Leak]]:
        with session(program, source, environment):
            rules = (other for other in all_rules() if other is not leak_in_library)
            return [
                (other, leak) for other in rules for leak in other.check(source) if leak.exposure
            ]

    return program.remembered((source, environment), find)
