import itertools
import weakref
from typing import ClassVar

import torch
from torch import nn


class Named:
    _by_name: ClassVar = weakref.WeakValueDictionary()
    _ids = itertools.count()

    def _register(self):
        cls = type(self)
        self.name = f"{cls.__name__.lower()}_{next(cls._ids)}"
        cls._by_name[self.name] = self

    @classmethod
    def lookup(cls, name):
        return cls._by_name[name]


class Adapter(nn.Module, Named):
    def __init__(self, dim, rank):
        super().__init__()
        self.down, self.up = nn.Linear(dim, rank), nn.Linear(rank, dim)
        self._register()

    def forward(self, x):
        return x + self.up(self.down(x))


for user in range(14):
    adapter = Adapter(256, rank=24)
    print(adapter.name, Named.lookup(adapter.name)(torch.ones(256)).std().item())
