from collections.abc import Iterator
from functools import partial

from leaklint_rules.autograd import chained_graphs
from leaklint_rules.autograd.carried_state import carried_state

from leaklint.facts.nodes import (
    Module,
)
from leaklint.facts.syntax import describe
from leaklint.rule import (
    Evidence,
    Exposure,
    Leak,
    Severity,
    Watch,
    repeated_by,
    rule,
)


@rule("LK304", "state-carried-with-graph", Severity.ERROR)
def state_carried_with_graph(module: Module) -> Iterator[Leak]:
    """State is carried from one step to the next without being detached.

    ## Why it leaks

    A hidden state, a membrane potential, a running mean or a moving average of weights that is
    computed from its own last value chains each step's graph to the one before, so none is ever
    freed.

    ## Example

    ```python
    class Centre(nn.Module):
        def __init__(self, size):
            super().__init__()
            self.register_buffer("mean", torch.zeros(size))

        def forward(self, x):
            self.mean = 0.9 * self.mean + 0.1 * x.mean(dim=0)
            return x - self.mean
    ```

    ## Use instead

    ```python
    class Centre(nn.Module):
        def __init__(self, size):
            super().__init__()
            self.register_buffer("mean", torch.zeros(size))

        def forward(self, x):
            self.mean = 0.9 * self.mean + 0.1 * x.detach().mean(dim=0)
            return x - self.mean
    ```

    ## Fix

    Unsafe. State that no backward pass reaches is detached, or its loop goes under `no_grad`. State
    that is trained through is cut between backward passes. There is no fix where one pass may go
    through several updates and the cut cannot be placed outside them.

    ## Known limits

    State that is reset or detached anywhere in the loop is left alone, and so is a sequence that
    one `backward()` goes through as a whole. In a package, a method that resets the state is
    assumed to be called. The first input of a `forward` with no known caller is assumed to have a
    graph.
    """
    for kept in chained_graphs.in_state(module):
        name = describe(kept.target)
        yield Leak(
            kept.node,
            f"`{name}` is carried from step to step with its graph, so it keeps the graphs of "
            "all earlier steps",
            f"detach or reset `{name}` between steps, or update it under `torch.no_grad()`",
            [
                *(Evidence(other, "it is also carried through here") for other in kept.others[:2]),
                Evidence(kept.graph.origin, "the graph is built here"),
                *repeated_by(kept.turn),
            ],
            [Watch("graph", kept.target)],
            kept.turn.loop,
            Exposure(
                "call",
                f"detach `{kept.place and kept.place.label}` between steps",
                kept.place,
                needs_grad=True,
            ),
            repair=partial(carried_state, kept),
        )
