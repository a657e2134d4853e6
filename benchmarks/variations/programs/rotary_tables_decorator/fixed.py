import functools

import torch
from torch import nn

memoize = functools.lru_cache(maxsize=None)


@memoize
def rotary_angles(length, dim):
    return torch.outer(torch.arange(length), 1e4 ** -torch.linspace(0, 1, dim))


class RotaryProjection(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim
        self.query = nn.Linear(dim, dim)

    def angles(self, length):
        return rotary_angles(length, self.dim)

    def forward(self, x):
        q, theta = self.query(x), self.angles(len(x))
        return q * theta.cos() + q.roll(1, -1) * theta.sin()


for seed in range(14):
    torch.manual_seed(seed)
    print(seed, RotaryProjection(112)(torch.ones(10, 112)).std().item())
