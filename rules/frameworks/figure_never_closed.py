from collections.abc import Iterator
from functools import partial

from leaklint_rules.frameworks import figures
from leaklint_rules.frameworks.figure_repairs import closed_once_saved

from leaklint.facts.nodes import Module
from leaklint.facts.syntax import describe
from leaklint.rule import Leak, Severity, Watch, repeated_by, rule


@rule("LK509", "figure-never-closed", Severity.ERROR)
def figure_never_closed(module: Module) -> Iterator[Leak]:
    """A Matplotlib figure is opened on every turn, and never closed.

    ## Why it leaks

    pyplot keeps every figure until it is closed, with its pixel buffer once it has been saved.
    `plt.clf()` empties a figure and leaves it open. On Matplotlib 3.11, one with a plot keeps 300 KB
    before it is drawn.

    ## Example

    ```python
    for epoch in range(100):
        figure, axes = plt.subplots()
        axes.plot(losses)
        figure.savefig(f"{epoch}.png")
    ```

    ## Use instead

    ```python
    for epoch in range(100):
        figure, axes = plt.subplots()
        axes.plot(losses)
        figure.savefig(f"{epoch}.png")
        plt.close(figure)
    ```

    ## Fix

    Unsafe. A figure that is saved in the block that opens it is closed after its last use there.

    ## Known limits

    A file that calls `plt.show()` is left alone, unless it chooses a back end without windows. So are a
    figure with a fixed name or number, one that is collected, and one that reaches code that is not read.
    """
    for call, turn in figures.never_closed(module):
        yield Leak(
            call,
            f"`{describe(call.func)}` opens a figure on every turn, and pyplot keeps each until it is closed",
            "call `plt.close(figure)` when it has been saved",
            repeated_by(turn),
            [Watch("cached", call)],
            turn.loop,
            repair=partial(closed_once_saved, call),
        )
