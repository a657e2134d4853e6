"""The step returns a live loss and a dict of floats, and only the floats are summed."""

from collections import Counter

import torch
from torch import nn


def compute(model, x):
    code = model["enc"](x)
    recon, sparsity = (model["dec"](code) - x).square().mean(), code.abs().mean()
    parts = {"recon": recon, "sparsity": sparsity}
    return recon + 0.1 * sparsity, {k: float(v.detach()) for k, v in parts.items()}


model = nn.ModuleDict({"enc": nn.Linear(16, 128), "dec": nn.Linear(128, 16)})
totals = Counter()
for x in torch.randn(14, 64, 16):
    loss, logs = compute(model, x)
    model.zero_grad()
    loss.backward()
    for key, value in logs.items():
        totals[key] += value
print(totals)
