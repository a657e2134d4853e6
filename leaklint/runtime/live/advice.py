"""How to let go of what a holder has."""

from __future__ import annotations

from collections.abc import Collection

from ..importing import loaded
from ..tracking import links, orphans
from ..tracking.roots import CACHE, length
from ..tracking.snapshot import Record, Snapshot
from ..tracking.tracker import is_of_hooks
from . import shell


def advice_for(holder: Record, snapshot: Snapshot, others: Collection[str] = ()) -> str:
    """`others`: the roots that lead to most of the same memory."""
    step, variables = (
        _step(holder, snapshot),
        [name for name in others if not name.startswith("Out[")],
    )
    if len(variables) < len(others):
        step = step.replace("`del ", "`%xdel ")  # which also takes it out of `Out`
    names = " and ".join(f"`{name}`" for name in variables)
    return f"{step}; it is also held by {names}" if variables else step


def _step(holder: Record, snapshot: Snapshot) -> str:
    path = links.down_from(holder, snapshot)
    root, name = path[0], links.name_of(holder).partition(" in ")[0]
    if root.key.owner == shell.RESULTS:
        short = (
            "_" + root.key.name.strip("Out[]") if root.key.name.startswith("Out") else root.key.name
        )
        return f"`%xdel {short}`" if shell.is_ipython() else "show another value"
    if root.key.owner == shell.TRACEBACK:
        return "replace it with a small one: `1/0`"
    if root.key.name == orphans.ORPHANS and root.key.owner is None:
        return "`gc.collect()`; what that leaves is held from C, or by a cycle inside torch"
    if hooks := next(filter(is_of_hooks, path), None):
        table = links.name_of(hooks).partition(" in ")[0]
        return f"a hook keeps it: call `remove()` on its handle, or `{table}.clear()`"
    is_optimizer = issubclass(type(root.thing), loaded("torch.optim", "Optimizer"))
    if is_optimizer and any(
        type(part.thing) is loaded("torch.nn", "Parameter") for part in snapshot.under(root)
    ):
        return f"it keeps the parameters of a model that no variable has: `del {root.key.name}`"
    if type(holder.thing) is CACHE:
        return f"`{name}.cache_clear()`"
    is_a_variable = holder is root and name == root.key.name
    if is_a_variable or is_optimizer:
        return f"`del {root.key.name}`"
    if length(holder.thing) and type(holder.thing) is not tuple:
        return f"`{name}.clear()`"
    return (
        f"`{name} = {name}.detach()`"
        if holder.total.nodes and holder.weight
        else f"`{name} = None`"
    )
