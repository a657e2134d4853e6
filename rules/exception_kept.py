from collections.abc import Iterator

from leaklint.analysis import exceptions
from leaklint.facts.nodes import (
    Module,
)
from leaklint.facts.syntax import describe
from leaklint.rule import (
    Evidence,
    Leak,
    Severity,
    Watch,
    repeated_by,
    rule,
)


@rule("LK106", "exception-kept", Severity.ERROR)
def exception_kept(module: Module) -> Iterator[Leak]:
    """Exceptions from tensor code are collected, with their frames.

    ## Why it leaks

    An exception holds its traceback, the traceback holds the frames, and the frames hold every
    tensor of the step that failed. After an out-of-memory error that is most of the device.

    ## Example

    ```python
    def run(model: nn.Module, batches):
        failures = []
        for x in batches:
            try:
                model(x)
            except RuntimeError as error:
                failures.append(error)
        return failures
    ```

    ## Use instead

    ```python
    def run(model: nn.Module, batches):
        failures = []
        for x in batches:
            try:
                model(x)
            except RuntimeError as error:
                failures.append(repr(error))
        return failures
    ```

    ## Known limits

    Only a `try` that is seen to handle tensors or modules counts. Keeping just the last exception
    is not reported.
    """
    for kept in exceptions.collected(module):
        yield Leak(
            kept.store.node,
            f"`{describe(kept.store.holder)}` keeps each exception, and through its traceback "
            "the tensors of the step that failed",
            "store `repr(error)` or `traceback.format_exc()` instead",
            [Evidence(kept.source, "the exception is taken here"), *repeated_by(kept.turn)],
            [Watch("holder", kept.store.holder)],
            kept.turn.loop,
        )
