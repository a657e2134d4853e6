"""The step outputs pass through a recursive detach before they are summed."""

import torch
from torch import nn


def map_tensors(fn, obj):
    if torch.is_tensor(obj):
        return fn(obj)
    if isinstance(obj, dict):
        return {k: map_tensors(fn, v) for k, v in obj.items()}
    return obj


def step(model, x):
    out = model(x)
    return {"loss": out.abs().mean(), "stats": {"peak": out.max()}}


model = nn.Sequential(nn.Linear(16, 128), nn.Tanh(), nn.Linear(128, 4))
loss_sum = peak_sum = 0
for x in torch.randn(14, 64, 16):
    outputs = step(model, x)
    model.zero_grad()
    outputs["loss"].backward()
    outputs = map_tensors(torch.Tensor.detach, outputs)
    loss_sum += outputs["loss"]
    peak_sum += outputs["stats"]["peak"]
print(loss_sum, peak_sum)
