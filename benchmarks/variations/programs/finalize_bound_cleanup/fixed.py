import io
import weakref

import torch


class FeatureStore:
    def __init__(self, rows):
        self.table = torch.randn(rows, 64)
        self.journal = io.StringIO()
        self._finalizer = weakref.finalize(self, self.journal.close)

    def nearest(self, query):
        hit = (self.table @ query).argmax().item()
        print(hit, file=self.journal)
        return hit


for shard in range(14):
    store = FeatureStore(300)
    print(shard, store.nearest(torch.ones(64)))
