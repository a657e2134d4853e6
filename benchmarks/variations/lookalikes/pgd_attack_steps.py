"""The perturbed input is fed back each step, but as a fresh leaf."""

import torch
from torch import nn


def attack(model, x, y, steps, eps=0.1):
    adv = x.clone()
    for _ in range(steps):
        adv.requires_grad_(True)
        loss = nn.functional.cross_entropy(model(adv), y)
        grad = torch.autograd.grad(loss, adv)[0]
        adv = adv.detach() + 0.02 * grad.sign()
        adv = torch.min(torch.max(adv, x - eps), x + eps)
    return adv


model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 3))
print(attack(model, torch.rand(64, 64), torch.randint(3, (64,)), 14).std())
