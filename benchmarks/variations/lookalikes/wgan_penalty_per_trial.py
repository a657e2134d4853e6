"""create_graph is used with autograd.grad, which leaves no graph on any parameter's grad."""

import torch
from torch import autograd, nn


def penalty(critic, x):
    x = x.requires_grad_()
    (slope,) = autograd.grad(critic(x).sum(), x, create_graph=True, retain_graph=True)
    return (slope.norm(dim=1) - 1).square().mean()


def trial(weight):
    critic = nn.Sequential(nn.Linear(64, 128), nn.Softplus(), nn.Linear(128, 1))
    loss = critic(torch.randn(16, 64)).mean() + weight * penalty(critic, torch.randn(16, 64))
    loss.backward()
    return loss.item()


for weight in range(14):
    print(weight, trial(weight))
