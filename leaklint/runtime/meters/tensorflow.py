"""TensorFlow's meter, which also serves Keras and NengoDL."""

from __future__ import annotations

import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework.func_graph import FuncGraph
from tensorflow.python.framework.ops import EagerTensor

from ..meter import Amount, Meter


class TensorFlowMeter(Meter):
    def __init__(self) -> None:
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()
        self._traces: weakref.WeakSet[Any] = weakref.WeakSet()
        # TensorFlow has no list of them, and searching the heap for each reading would be slow.
        plain = FuncGraph.__init__

        def counted(graph: Any, *args: Any, **kwargs: Any) -> None:
            plain(graph, *args, **kwargs)
            self._traces.add(graph)

        FuncGraph.__init__ = counted

    def amount(self, things: list[Any]) -> Amount:
        arrays = (thing for thing in things if issubclass(type(thing), (tf.Variable, EagerTensor)))
        numeric = (array for array in arrays if array.dtype not in (tf.resource, tf.variant))
        sizes = [(array.shape.num_elements() or 0) * array.dtype.size for array in numeric]
        return Amount(sum(sizes), tensors=len(sizes))

    def device_bytes(self) -> int:
        if (
            not context.context()._initialized
        ):  # asking would settle what the user may yet configure
            return 0
        names = (device.name for device in tf.config.list_logical_devices("GPU"))
        return sum(tf.config.experimental.get_memory_info(name)["current"] for name in names)

    def cached(self) -> int:
        return len(self._traces) + sum(int(graph.version) for graph in self._graphs)

    def note(self, result: Any) -> None:
        made = result[0] if isinstance(result, (list, tuple)) and result else result
        if not tf.executing_eagerly() and not tf.inside_function():
            self._graphs.add(tf.compat.v1.get_default_graph())
        if isinstance(made, (tf.Operation, tf.Tensor)) and not isinstance(made, EagerTensor):
            self._graphs.add(made.graph)


METER = TensorFlowMeter()
