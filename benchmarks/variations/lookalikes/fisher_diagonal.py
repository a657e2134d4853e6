"""The gradients that are squared and summed have no graph of their own."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 4))
params = dict(model.named_parameters())
fisher = {name: torch.zeros_like(p) for name, p in params.items()}
total_norm = 0
for x in torch.randn(14, 32, 32):
    log_likelihood = model(x).log_softmax(-1)[:, 0].mean()
    grads = torch.autograd.grad(log_likelihood, list(params.values()))
    for name, g in zip(params, grads):
        fisher[name] += g**2
    total_norm += torch.stack([g.norm() for g in grads]).norm()
print(total_norm, fisher["0.bias"].max())
