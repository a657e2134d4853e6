"""The advice that a report gives for each cause of growth."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from leaklint.report.wording import shown_line
from leaklint.runtime.tracking.orphans import ORPHANS
from leaklint.runtime.tracking.sources import Sources, name_of
from leaklint.watch.rows import Row

_ARENAS = "Run with `MALLOC_MMAP_THRESHOLD_=65536`, or with jemalloc or tcmalloc in `LD_PRELOAD`."
_WITH_BACKLOGS = ("asyncio", "concurrent", "multiprocessing", "queue")
_PLAIN = {
    "fragmentation": f"malloc keeps freed memory between small blocks that stay. {_ARENAS} "
    "Or write what stays into one array that is made before the loop.",
    "device-cache": "torch keeps freed blocks whose sizes are not asked for again. Run with "
    "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, or pad the inputs to a few sizes.",
    "pinned": "torch keeps each pinned block that it has used. Copy into one pinned buffer that is "
    "made before the loop, or leave out `pin_memory` and `non_blocking`.",
    "descriptors": "Close each file, socket or pipe when it is done with, best by a `with` statement.",
    "threads": "Start the threads once, before the loop, or have each end: stop it and `join()` it.",
    "processes": "Start the processes once, before the loop, or end each: `join()` it, or use its "
    "pool in a `with` statement.",
    "figures": "Call `plt.close(figure)` once each figure is saved.",
}
#: How to break a cycle through a graph, by the call that saves the tensor.
_OF_SAVING = {
    "save_for_backward": "Save the output itself or a `.clone()`, and never a view of it",
    "saved_tensors_hooks": "Have the pack hook return `.detach()` of its tensor",
}


def help_for(row: Row, sources: Sources, advice: Mapping[str, str]) -> str:
    """Return the advice for a row. `advice` adds the rules' own help, by the library line that stores."""
    edit = advice.get(row.library_at or "")
    return _cure(row, sources) + (f" In the library itself: {edit}." if edit else "")


def _cure(row: Row, sources: Sources) -> str:
    if plain := _PLAIN.get(row.kind) or _PLAIN.get(row.cause):
        return plain
    cures = {"graph": _graph, "hooks": _hooks, "cycle": _cycle, "worker-copies": _copies}
    cures |= {"shape-cache": _shapes, "recompiles": _recompiles, "native": _native}
    if row.cause in cures:
        return cures[row.cause](row)
    graphs = " Its entries have graphs too, which `.detach()` drops." * bool(row.rise.gain.nodes)
    return _container(row, sources) + graphs


def _graph(row: Row) -> str:
    if row.holder and "grad" in row.holder.links:
        return (
            "A gradient that is made with `create_graph=True` keeps its graph. Use "
            "`torch.autograd.grad`, or set the gradients to None after each step with `zero_grad()`."
        )
    text = (
        "Store `.detach()` of the tensor, or `.item()` of a scalar. Where no backward pass "
        "follows, run the code under `with torch.no_grad():`."
    )
    if row.holder and row.holder.is_in_a_thread:
        text += " Grad mode is per thread, so that has to be inside the thread's own function."
    return text


def _container(row: Row, sources: Sources) -> str:
    assert row.holder
    name = row.holder.name.partition(" in ")[0]
    if row.holder.key == ORPHANS and not row.holder.tests:
        return f"Native code holds these, or a list that is still being built. {_native(row)}"
    if row.holder.cached_at:
        return (
            "Give the cache a bound, as in `lru_cache(maxsize=128)`, or call its `cache_clear()`."
        )
    if method := _emptying_method(row, sources):
        return f"Call `{name.rpartition('.')[0]}.{method}()` once its entries are no longer needed."
    if row.holder.function and (row.holder.is_a_container or row.holder.key == ORPHANS):
        return (
            f"{_function(row)} is kept as a callback, with all that it refers to. Unregister it once "
            "it is done with, or register a function that does not refer to the object."
        )
    if row.holder.standard_owner in _WITH_BACKLOGS:
        return (
            "Work is added faster than it is finished. Wait for it or cancel it, or bound what "
            "may be waiting with a semaphore or a queue's `maxsize`."
        )
    if row.holder.standard_owner:
        owner = name.partition("._")[0]
        return f"`{owner}` keeps these for as long as it lives. Make it afresh, or undo what that line does."
    if row.library_at:
        return (
            f"The library keeps these. Make its object afresh from time to time, or empty `{name}` "
            "once nothing needs its entries, and report the line to its makers."
        )
    return (
        f"Keep only what is needed, such as a running sum, or drop the oldest entries of `{name}` as "
        "new ones come. Or empty it once its entries have been used."
    )


def _emptying_method(row: Row, sources: Sources) -> str | None:
    """Return the shortest public method of the owner that takes no argument and empties the holder."""
    line = row.library_at or next(iter(row.lines), None)
    if not (line and row.holder and row.holder.tests):
        return None
    name = row.holder.tests[0][1]
    owners = [
        n
        for n in sources.around(line)
        if isinstance(n, ast.ClassDef) and n.name in row.holder.scopes
    ]
    methods = [
        method
        for method in (owners[-1].body if owners and row.holder.name.endswith(f".{name}") else ())
        if isinstance(method, ast.FunctionDef) and not method.name.startswith("_")
        if len(method.args.args) - len(method.args.defaults) == 1 and not method.decorator_list
        if any(_empties(statement, name) for statement in method.body)
    ]
    return min(methods, key=lambda method: len(method.body)).name if methods else None


def _empties(statement: ast.stmt, name: str) -> bool:
    match statement:
        case ast.Assign([target], ast.List([]) | ast.Dict([]) | ast.Call(args=[], keywords=[])):
            return name_of(target) == name
        case ast.Expr(ast.Call(ast.Attribute(table, "clear"))):
            return name_of(table) == name
    return False


def _function(row: Row) -> str:
    assert row.holder
    name, _, line = (row.holder.function or "").partition(" ")
    return f"`{name}`, defined at {shown_line(line)}," if line else "The function"


def _hooks(row: Row) -> str:
    assert row.holder
    what = _function(row)
    if row.holder.kind == "wrappers":
        return (
            f"{what} is wrapped around itself again and again. Wrap once, or restore the original."
        )
    return f"{what} is added again and again. Register it once, or keep the handle and call `remove()`."


def _cycle(row: Row) -> str:
    assert row.holder
    link = next((name for test, name in row.holder.tests if test == "sets_attribute"), None)
    cut = f"Set `{link}` to None once the object is done with" if link else "Break the cycle"
    cut = next((_OF_SAVING[name] for _, name in row.holder.tests if name in _OF_SAVING), cut)
    if row.holder.kind == "garbage":
        return f"{cut}, or call `gc.collect()` then: only a collection frees it."
    return f"{cut}. It runs through torch's own code, where no collection can free it."


def _copies(row: Row) -> str:
    what = f"`{row.evidence}`" if row.evidence else "the dataset's Python objects"
    return (
        f"Each worker copies the pages of {what} as it reads them. Keep that data in one NumPy "
        "array or tensor, which holds no Python objects, and not in a list or dict."
    )


def _shapes(row: Row) -> str:
    return (
        f"A kernel is compiled and kept for each new shape of `{row.evidence}`. Pad it to a few "
        "sizes, or run with `ONEDNN_PRIMITIVE_CACHE_CAPACITY=16 LRU_CACHE_CAPACITY=16`."
    )


def _recompiles(row: Row) -> str:
    why = f"It compiles {row.evidence}. " if row.evidence else "It keeps compiling new code. "
    return (
        f"`torch.compile` keeps all that it compiles. {why}Compile once, before the loop, and pass "
        "what changes as a tensor, or with `dynamic=True`. `TORCH_LOGS=recompiles` shows each reason."
    )


def _native(row: Row) -> str:
    others = "".join(f", and then {shown_line(line)}," for line in row.lines[1:2])
    line = f"that line{others}" if row.lines else "each line of the loop"
    return (
        f"Run {line} alone in a loop, on one fixed input. If that grows too, the library leaks: "
        "move the call out of the loop or into a child process, try its latest release, and report "
        "it. If not, it is a cache of its inputs, so look for a limit in that library's settings."
    )
