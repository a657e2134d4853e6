"""The stored callables are a plain class function, a static method and a lambda over a local number."""

from functools import partial

import torch
from torch import nn


class Head(nn.Module):
    def __init__(self, dim, pooling):
        super().__init__()
        self.proj = nn.Linear(dim, dim)
        self.apply(self._init_weights)
        scale = dim**-0.5
        self.rescale = lambda h: h * scale
        self.pool = {"mean": Head._mean, "max": Head._max}[pooling]
        self.squash = partial(self._soft_clip, limit=3.0)

    def _init_weights(self, module):
        if isinstance(module, nn.Linear):
            nn.init.zeros_(module.bias)

    def _mean(self, h):
        return self.proj(h).mean(0)

    def _max(self, h):
        return self.proj(h).amax(0)

    @staticmethod
    def _soft_clip(h, limit):
        return limit * torch.tanh(h / limit)

    def forward(self, h):
        return self.squash(self.rescale(self.pool(self, h)))


for pooling in ["mean", "max"] * 7:
    print(Head(128, pooling)(torch.randn(9, 128)).norm().item())
