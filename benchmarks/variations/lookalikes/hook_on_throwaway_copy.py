"""The hook is never removed, but the copy it is put on is discarded with it."""

import copy

import torch
from torch import nn


def ablate(model, unit, x):
    patched = copy.deepcopy(model)
    mask = torch.ones(128)
    mask[unit] = 0
    patched[1].register_forward_hook(lambda module, args, out: out * mask)
    return patched(x).mean().item()


model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 1))
x = torch.randn(32, 64)
for unit in range(14):
    print(unit, ablate(model, unit, x))
