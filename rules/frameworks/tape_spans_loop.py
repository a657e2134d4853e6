from collections.abc import Iterator

from leaklint_rules.frameworks import tapes

from leaklint.facts.nodes import Module
from leaklint.rule import Evidence, Leak, Severity, Watch, repeated_by, rule


@rule("LK507", "tape-spans-loop", Severity.ERROR)
def tape_spans_loop(module: Module) -> Iterator[Leak]:
    """One `GradientTape` records every step of a training loop.

    ## Why it leaks

    A persistent tape keeps the activations of all that it has recorded, whether it stays open around
    the loop or is entered again on each turn. Measured on TensorFlow 2.22.

    ## Example

    ```python
    with tf.GradientTape(persistent=True) as tape:
        for x in batches:
            loss = tf.reduce_sum(x @ weights)
            weights.assign_sub(tape.gradient(loss, weights))
    ```

    ## Use instead

    ```python
    for x in batches:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(x @ weights)
        weights.assign_sub(tape.gradient(loss, weights))
    ```

    ## Known limits

    The loop must be seen to update variables. A tape whose gradient is taken after the loop, as through
    time or in meta-learning, is left alone, and so is one that the loop resets.
    """
    for found in tapes.spanning_training(module):
        yield Leak(
            found.tape,
            "this tape records every step of the training loop, and keeps the activations of all",
            "open a new tape inside each step",
            [Evidence(found.recorded[0], "this is recorded"), *repeated_by(found.turn)],
            [Watch("recorded", value) for value in found.recorded],
            found.turn.loop,
        )
