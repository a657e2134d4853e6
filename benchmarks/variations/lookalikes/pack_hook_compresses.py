"""The pack hook returns a detached half-precision copy."""

import torch
from torch import nn


def pack(tensor):
    dtype = tensor.dtype
    tensor = tensor.detach().to(torch.bfloat16)
    return dtype, tensor


def unpack(packed):
    dtype, tensor = packed
    return tensor.to(dtype)


model = nn.Sequential(nn.Linear(16, 160), nn.Tanh(), nn.Linear(160, 160), nn.Sigmoid())
for step, x in enumerate(torch.randn(16, 48, 16)):
    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        loss = model(x).mean()
    if step % 4 == 0:
        loss.backward()
print(loss.item())
