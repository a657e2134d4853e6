from collections.abc import Iterator

from leaklint_rules.frameworks import session_graphs

from leaklint.facts.nodes import Module
from leaklint.rule import Evidence, Leak, Severity, Watch, repeated_by, rule


@rule("LK508", "graph-grows-in-loop", Severity.ERROR)
def graph_grows_in_loop(module: Module) -> Iterator[Leak]:
    """Operations are added to a TensorFlow 1 graph inside the loop that runs the session.

    ## Why it leaks

    Nothing is ever taken out of a graph, and the session keeps an executor for each new set of
    fetches. On TensorFlow 2.22 with `compat.v1`, a new operation that is run keeps 40 to 60 KB, a
    `Saver` 75 KB, and `variable.assign(value)` five times the size of the value.

    ## Example

    ```python
    with tf.compat.v1.Session() as session:
        for step in range(1000):
            session.run(tf.reduce_mean(errors))
    ```

    ## Use instead

    ```python
    mean_error = tf.reduce_mean(errors)
    with tf.compat.v1.Session() as session:
        session.graph.finalize()
        for step in range(1000):
            session.run(mean_error)
    ```

    ## Known limits

    A turn that starts a new graph is left alone, and so is a file that finalizes one.
    """
    for (first, *others), turn in session_graphs.growing(module):
        yield Leak(
            first,
            "this adds to the graph on every turn of the loop that runs the session",
            "build it once, before the loop, and feed what changes; `graph.finalize()` keeps it so",
            [*(Evidence(other, "and so does this") for other in others[:2]), *repeated_by(turn)],
            [Watch("cached", node) for node in (first, *others)],
            turn.loop,
        )
