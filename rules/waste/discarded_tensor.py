from collections.abc import Iterator

from leaklint_rules.waste import discards
from leaklint_rules.waste.discards import Discard

from leaklint.analysis import evaluate
from leaklint.facts.nodes import Call, Function, Module, Name
from leaklint.facts.syntax import describe
from leaklint.rule import Evidence, Leak, Severity, Watch, rule


@rule("LK401", "discarded-tensor", Severity.WARNING)
def discarded_tensor(module: Module) -> Iterator[Leak]:
    """A tensor is built and never read.

    ## Why it leaks

    In eager code it does not: it costs time, and often shows a lost result, since `x.to(device)` and
    `x.detach()` leave `x` as it was. Under graph capture (`make_fx`, `torch.jit.trace`,
    `torch.fx.symbolic_trace`) the operation is recorded, and a tensor made from fresh data is kept
    whole for as long as the graph is.

    The same holds in TensorFlow 2.22, whose `tf.function` traces and version 1 graphs keep such a
    tensor. In JAX 0.10, `x.at[i].set(v)` leaves `x` as it was, and `jax.jit` keeps only data that
    is combined with a traced value.

    ## Example

    ```python
    def load(frames, device):
        batch = torch.tensor(frames)
        batch.to(device)
        return batch
    ```

    ## Use instead

    ```python
    def load(frames, device):
        batch = torch.tensor(frames)
        return batch.to(device)
    ```

    ## Known limits

    Only the frameworks' own operations count, on values known to be tensors: calling a module or a function
    may have effects. Assign to `_`, or to a name that starts with it, to say that a result is not
    wanted. Code in a `try`, in a test function or between two readings of a clock is left alone.
    """
    for discard in discards.discards(module):
        scope = discard.statement.scope
        capture = discards.captured_by(scope) if isinstance(scope, Function) else None
        effect = (
            f"`{describe(capture)}` records it, and the captured graph keeps it"
            if capture
            else "wasted work in eager code, and kept if the code is ever captured as a graph"
        )
        yield Leak(
            discard.statement,
            f"{_subject(discard)} is never read: {effect}",
            _advice(discard),
            [Evidence(capture, "the function is captured here")],
            [
                Watch(
                    "allocated" if discards.is_foreign_array(discard.made) else "result",
                    discard.made,
                )
            ],
            stands_alone=capture is None,
        )


def _subject(discard: Discard) -> str:
    if discard.name is not None:
        return f"the tensor `{discard.name.name}`"
    is_call = isinstance(discard.made, Call)
    return f"the result of `{describe(discard.made)}`" if is_call else "this tensor"


def _advice(discard: Discard) -> str:
    made = discard.made
    if discard.name is None and isinstance(made, Call) and isinstance(made.receiver, Name):
        name = made.receiver.name
        if not evaluate.foreign_name(made.func):
            return f"`{made.name}` does not work in place: write `{name} = {describe(made)}`"
    return "use the tensor, or do not build it"
