"""Walking the heap from given objects: through Python's references, and through autograd's."""

from __future__ import annotations

import gc
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import cache
from typing import Any

#: The folder of the probe's own code.
PROBE = os.path.dirname(__file__) + os.sep

_SHARED = (type, types.ModuleType, types.CodeType)
_ATOMS = frozenset({int, float, bool, str, bytes, complex, type(None)})


class UnsupportedTorch(Exception):
    """This torch lacks a private attribute that the walk needs."""


def is_tensor(thing: object) -> bool:
    """Whether it is torch's. Those of other frameworks hide no references, and need no care."""
    # Not isinstance: that asks proxies for their __class__.
    return issubclass(type(thing), getattr(sys.modules.get("torch"), "Tensor", ()))


def pixel_bytes(image: Any) -> int:
    """Of a PIL image."""
    return int(image.width * image.height * len(image.getbands()))


def is_node(thing: object) -> bool:
    kind: Any = type(thing)
    return _is_node_type(kind)


@cache
def _is_node_type(kind: type) -> bool:
    return hasattr(kind, "next_functions") and hasattr(kind, "register_prehook")


def is_private(thing: Any) -> bool:
    """Whether an object can belong to one owner: numbers, classes and modules do not."""
    kind = type(thing)
    is_namespace = kind is dict and "__spec__" in thing
    return not (kind in _ATOMS or issubclass(kind, _SHARED) or is_namespace)


class Heap:
    """Everything that some objects lead to, short of classes, modules and running frames."""

    def __init__(self, starts: Iterable[object]) -> None:
        self.objects: dict[int, Any] = {}
        self._edges: dict[int, list[int]] = {}
        self._python_references: dict[int, int] = {}
        self._owned_by_autograd: set[int] = set()
        self._running = {id(frame) for frame in running_frames()}
        pending = list(starts)
        while pending:
            thing = pending.pop()
            if id(thing) not in self.objects:
                self.objects[id(thing)] = thing
                pending += self._follow(thing)

    def _follow(self, thing: Any) -> list[object]:
        found = [
            other
            for other in gc.get_referents(thing)
            if is_private(other) and id(other) not in self._running
        ]
        for other in found:
            self._python_references[id(other)] = self._python_references.get(id(other), 0) + 1
        if is_tensor(thing):
            if thing._backward_hooks is not None:
                self._owned_by_autograd.add(id(thing._backward_hooks))
            found += [other for _, other in native_edges(thing)]
        elif is_node(thing):
            self._owned_by_autograd.add(id(thing))
            for label, other in native_edges(thing):
                found.append(other)
                if label.startswith("packed"):
                    self._python_references[id(other)] = (
                        self._python_references.get(id(other), 0) + 1
                    )
        self._edges[id(thing)] = [id(other) for other in found]
        return found

    def reach(self, starts: Iterable[int], avoid: Callable[[int], bool] | None = None) -> set[int]:
        seen: set[int] = set()
        pending = list(starts)
        while pending:
            key = pending.pop()
            if key not in seen and key in self._edges and not (avoid and avoid(key)):
                seen.add(key)
                pending += self._edges[key]
        return seen

    def children(self, key: int) -> list[int]:
        return self._edges[key]

    def referenced_from_outside(self, ours: Iterable[int] = ()) -> set[int]:
        """The objects with more references than the walk found, as Python's collector finds them.

        The caller must hold none of them, other than once each for those in `ours`.
        """
        discount = set(ours)
        spare = _spare_references({0: object()}, 0)
        return {
            key
            for key in self.objects
            if key not in self._owned_by_autograd
            and _spare_references(self.objects, key) - spare - _native_references(self.objects[key])
            > self._python_references.get(key, 0) + (key in discount)
        }


def _spare_references(objects: dict[int, Any], key: int) -> int:
    return sys.getrefcount(objects[key])


def _native_references(thing: Any) -> int:
    extra = _reference_while_shared() if is_tensor(thing) else 0
    return extra if extra and thing._use_count() > 1 else 0


@cache
def _reference_while_shared() -> int:
    """Newer torch keeps a reference to a tensor's Python object while C++ shares the tensor."""
    outcome: Future[int] = Future()

    def measure() -> None:
        try:
            outcome.set_result(_measure_reference())
        except Exception as error:
            outcome.set_exception(error)

    # In a thread of its own, out of reach of the user's modes, hooks and tracing.
    thread = threading.Thread(target=measure)
    thread.start()
    thread.join()
    return outcome.result()


def _measure_reference() -> int:
    import torch

    with torch.enable_grad():
        leaf = torch.ones(1, requires_grad=True)
        alone = sys.getrefcount(leaf)
        result = leaf * leaf
        if not any(is_tensor(other) for _, other in native_edges(result.grad_fn)):
            raise UnsupportedTorch("the saved tensors of autograd nodes")
        return sys.getrefcount(leaf) - alone


def check_support() -> None:
    _reference_while_shared()


def native_edges(thing: Any) -> list[tuple[str, Any]]:
    """The references that torch keeps in C++, each with a label."""
    kind: Any = type(thing)
    if not _is_node_type(kind):
        return _edges_of_tensor(thing)
    try:
        edges = [("next_functions", node) for node, _ in thing.next_functions if node is not None]
    except RuntimeError:  # the context of a custom function whose node is gone
        return []
    for name in _fields_of(kind):
        edges += [(name, thing.variable)] if name == "variable" else _saved(thing, name)
    return edges


def _edges_of_tensor(tensor: Any) -> list[tuple[str, Any]]:
    try:
        node = tensor.grad_fn
    except RuntimeError:  # a view that was modified in a way that autograd forbids
        return []
    held = {"grad_fn": node, "_base": tensor._base}
    if node is None or tensor.retains_grad:
        held["grad"] = tensor.grad
    return [(label, other) for label, other in held.items() if other is not None]


@cache
def _fields_of(kind: type) -> list[str]:
    return [name for name in dir(kind) if name == "variable" or name.startswith("_raw_saved_")]


def _saved(node: Any, name: str) -> list[tuple[str, Any]]:
    label = name.removeprefix("_raw_saved_")
    try:
        raw = getattr(node, name)
        return [
            (f"{'packed' if saved.unpack_hook else 'saved'} {label}", data)
            for saved in (raw if isinstance(raw, tuple) else (raw,))
            if (data := saved.data) is not None
        ]
    except RuntimeError:  # freed by backward
        return []
    except AttributeError:  # older torch only shows a saved tensor by unpacking it
        return _unpacked(node, label)


def _unpacked(node: Any, label: str) -> list[tuple[str, Any]]:
    try:
        plain = getattr(node, "saved_tensors" if label == "tensors" else f"_saved_{label}")
    except RuntimeError:
        return []
    found = plain if isinstance(plain, tuple) else (plain,)
    return [(f"saved {label}", tensor) for tensor in found if tensor is not None]


def leaves_behind(outputs: Iterable[Any]) -> list[Any]:
    """The tensors whose gradients a backward pass from these would fill."""
    pending, seen = [output.grad_fn for output in outputs], set()
    for node in pending:
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return [node.variable for node in dict.fromkeys(pending) if hasattr(type(node), "variable")]


def users_frame() -> types.FrameType:
    """The innermost that is neither the probe's nor torch's."""
    torch = getattr(sys.modules.get("torch"), "__file__", None) or __file__
    others = tuple(os.path.dirname(file) + os.sep for file in (__file__, torch))
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(others):
        frame = frame.f_back
    return frame


def top_frames() -> dict[int, types.FrameType]:
    """Of each thread, short of the probe's own in this one.

    A frame that its own variables lead to is a cycle, which would keep the frames that called it,
    with the user's variables, until a collection.
    """
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PROBE):
        frame = frame.f_back
    return {**sys._current_frames(), threading.get_ident(): frame}


def running_frames() -> Iterator[types.FrameType]:
    for top in top_frames().values():
        frame: types.FrameType | None = top
        while frame is not None:
            yield frame
            frame = frame.f_back
