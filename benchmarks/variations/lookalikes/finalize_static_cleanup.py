"""The finalizer gets a static method and the resource, not the object."""

import io
import weakref

import torch


class ShardReader:
    def __init__(self, rows):
        self.table = torch.randn(rows, 64)
        self.stream = io.BytesIO()
        self._finalizer = weakref.finalize(self, self._close, self.stream)

    @staticmethod
    def _close(stream):
        stream.close()


for shard in range(14):
    reader = ShardReader(300)
    print(shard, reader.table.mean().item())
