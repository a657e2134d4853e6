from types import SimpleNamespace

import torch
from torch import nn


class SentenceHead(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.mode = cfg.pooling
        self.proj = nn.Linear(cfg.dim, cfg.dim)
        self.poolers = {"mean": self._pool_mean, "max": self._pool_max}

    def _pool_mean(self, h):
        return h.mean(1)

    def _pool_max(self, h):
        return h.amax(1)

    def forward(self, h):
        return self.proj(self.poolers[self.mode](h))


def probe(cfg):
    return SentenceHead(cfg)(torch.randn(4, 9, cfg.dim)).norm().item()


for mode in ["mean", "max"] * 7:
    print(mode, probe(SimpleNamespace(pooling=mode, dim=128)))
