"""The tensors assigned to grad are built from plain gradients and from noise shaped like the parameter."""

import torch
from torch import nn


def private_step(model, batch, clip=1.0, sigma=0.1):
    params = list(model.parameters())
    summed = [torch.zeros_like(p) for p in params]
    for x in batch:
        grads = torch.autograd.grad(model(x).square().mean(), params)
        factor = (clip / torch.stack([g.norm() for g in grads]).norm()).clamp(max=1)
        summed = [s + factor * g for s, g in zip(summed, grads)]
    for p, s in zip(params, summed):
        p.grad = (s + sigma * torch.randn_like(p)) / len(batch)
        p.grad += 1e-4 * p.data


for client in range(14):
    model = nn.Sequential(nn.Linear(64, 96), nn.Tanh(), nn.Linear(96, 2))
    private_step(model, torch.randn(3, 64))
    print(model[0].weight.grad.norm().item())
