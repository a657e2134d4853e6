"""The registry holds classes, and the class-level slot holds only the latest instance."""

import torch
from torch import nn


class Backbone(nn.Module):
    registry = {}
    current = None

    def __init_subclass__(cls, **kwargs):
        super().__init_subclass__(**kwargs)
        Backbone.registry[cls.__name__.lower()] = cls

    def __init__(self):
        super().__init__()
        self.stages = []
        Backbone.current = self


class Mlp(Backbone):
    def __init__(self, dim):
        super().__init__()
        for i in range(2):
            setattr(self, f"stage{i}", nn.Linear(dim, dim))
            self.stages.append(getattr(self, f"stage{i}"))

    def forward(self, x):
        for stage in self.stages:
            x = stage(x).relu()
        return x


for trial in range(14):
    model = Backbone.registry["mlp"](96)
    print(Backbone.current(torch.randn(4, 96)).mean().item())
