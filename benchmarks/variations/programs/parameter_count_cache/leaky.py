from functools import cache

import torch
from torch import nn


@cache
def count_parameters(model: nn.Module) -> int:
    return sum(p.numel() for p in model.parameters())


def candidates(n):
    for i in range(n):
        width = 96 + i
        yield width, nn.Sequential(nn.Linear(96, width), nn.ReLU(), nn.Linear(width, 10))


def search():
    best = (float("-inf"), None)
    for width, net in candidates(14):
        spread = net(torch.randn(16, 96)).std().item()
        best = max(best, (spread - 1e-6 * count_parameters(net), width))
    return best


print(search())
