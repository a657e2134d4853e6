"""The caches are a static method keyed on an int and a cached_property, so neither pins the module."""

from functools import cached_property, lru_cache

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.proj = nn.Linear(dim, dim)

    @staticmethod
    @lru_cache(maxsize=8)
    def causal_mask(length):
        return torch.ones(length, length).tril()

    @cached_property
    def identity(self):
        return torch.eye(self.proj.in_features)

    def forward(self, x):
        return self.causal_mask(len(x)) @ self.proj(x) @ self.identity


for seed in range(14):
    print(Block(96)(torch.randn(12, 96)).std().item())
