from collections.abc import Iterator
from functools import partial

from leaklint_rules.autograd import gradient_writes, gradients
from leaklint_rules.autograd.gradients import GradWrite, HandUpdate

from leaklint.analysis.core.values import Graph, Tensor
from leaklint.facts.nodes import Module
from leaklint.facts.syntax import describe
from leaklint.rule import Evidence, Exposure, Leak, Severity, Watch, rule


@rule("LK301", "gradient-update-outside-no-grad", Severity.ERROR)
def gradient_update(module: Module) -> Iterator[Leak]:
    """A gradient or a parameter is updated by hand while autograd is recording.

    ## Why it leaks

    A value with a graph that is written to `weight.grad` usually leads back to `weight`. That cycle
    is inside torch's C++ code, where Python's collector cannot see it, so the weight, its gradient
    and the graph outlive the model for good. Nothing grows per step: it shows when models are built
    one after another, as in a search.

    `p = p - lr * p.grad` ties each step's graph to the last, and `p -= lr * p.grad` raises.

    ## Example

    ```python
    for p in model.parameters():
        p.grad += decay * p
    ```

    ## Use instead

    ```python
    with torch.no_grad():
        for p in model.parameters():
            p.grad += decay * p
    ```

    ## Fix

    What goes into `.grad` is detached, or written under `no_grad`. That is safe unless the file takes
    second derivatives. A parameter's update goes under `no_grad`, or gives a new leaf (unsafe).

    ## Known limits

    This rule distrusts the unknown: a written value must be seen to come from other gradients,
    `.data`, `.detach()`, constants or fresh tensors. The exception is a factor or divisor that nothing
    shows to be a tensor, such as `scale` in `p.grad.mul_(scale)`, which is taken for a number.
    An update that a later `backward()` differentiates through, as in meta-learning, is left alone.
    """
    by_gradient: dict[object, list[tuple[GradWrite, Tensor]]] = {}
    for write in gradients.grad_writes(module):
        if graph := write.graph:
            key = write.node.scope, describe(write.tensor)
            by_gradient.setdefault(key, []).append((write, graph))
    for found in by_gradient.values():
        yield _written(found)
    yield from map(_updated, gradients.hand_updates(module))


def _written(found: list[tuple[GradWrite, Tensor]]) -> Leak:
    writes = sorted((write for write, _ in found), key=lambda write: write.node.id)
    graph = max((graph for _, graph in found), key=lambda tensor: tensor.graph)
    tensor, is_known = describe(writes[0].tensor), graph.graph is not Graph.UNKNOWN
    return Leak(
        writes[0].node,
        f"`{tensor}.grad` is given a value that {'carries' if is_known else 'may carry'} a graph, "
        f"which keeps `{tensor}` alive after its model is dropped",
        "compute the value under `torch.no_grad()`, or detach it",
        [
            *(Evidence(write.node, "it is also written here") for write in writes[1:4]),
            *(
                Evidence(site, "this records activations that go into it")
                for site in gradients.recorders(writes[0])[:2]
            ),
            Evidence(graph.origin if is_known else None, "the graph starts here"),
        ],
        [Watch("gradient", write.tensor) for write in writes],
        exposure=Exposure("instance", "make this call under `torch.no_grad()`", needs_grad=True),
        repair=partial(gradient_writes.without_graph, writes),
    )


def _updated(update: HandUpdate) -> Leak:
    name = describe(update.target)
    effect = (
        "which autograd records, or refuses if it is a leaf"
        if update.in_place
        else "so each step's graph is tied to the one before"
    )
    return Leak(
        update.node,
        f"`{name}` is updated with grad mode on, {effect}",
        f"update it in place under `torch.no_grad()`: `{name} -= step`",
        watches=[Watch("graph", update.target)],
        repair=partial(gradient_writes.unrecorded_update, update),
    )
