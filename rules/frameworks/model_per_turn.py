from collections.abc import Iterator
from functools import partial

from leaklint_rules.frameworks import rebuilt_models
from leaklint_rules.frameworks.sessions import cleared_on_every_turn

from leaklint.facts.nodes import Module
from leaklint.facts.syntax import describe
from leaklint.rule import Evidence, Leak, Severity, Watch, repeated_by, rule


@rule("LK503", "model-per-turn", Severity.ERROR)
def model_per_turn(module: Module) -> Iterator[Leak]:
    """A Keras model is built and run on every turn, without `clear_session()`.

    ## Why it leaks

    Each model's layers get new automatic names, and TensorFlow keeps kernels for each name after the
    model has gone. `gc.collect()` does not free them. A small model that is built and fitted keeps
    222 KB on Keras 3.16 (TensorFlow 2.22), and 267 KB on Keras 2.10.

    ## Example

    ```python
    for width in widths:
        model = keras.Sequential([keras.layers.Dense(width)])
        model.compile(loss="mse")
        model.fit(x, y)
    ```

    ## Use instead

    ```python
    for width in widths:
        keras.backend.clear_session()
        model = keras.Sequential([keras.layers.Dense(width)])
        model.compile(loss="mse")
        model.fit(x, y)
    ```

    ## Fix

    Unsafe. `clear_session()` is called at the start of each turn. There is no fix if the file builds
    Keras layers, or sets a precision policy, outside the loop: layer names would clash, and the policy
    would be reset.

    ## Known limits

    Models that are collected, as an ensemble's are, are left alone, and so is a model that is only
    built. The back end is taken to be TensorFlow.
    """
    for found in rebuilt_models.without_clearing(module):
        yield Leak(
            found.run,
            f"`{describe(found.run.receiver)}` is a new model on every turn, and what Keras has "
            "cached for the earlier ones stays",
            "call `keras.backend.clear_session()` at the start of each turn",
            [Evidence(found.construction, "it is built here"), *repeated_by(found.turn)],
            [Watch("allocated", found.run), Watch("allocated", found.construction)],
            found.turn.loop,
            repair=partial(cleared_on_every_turn, found),
        )
