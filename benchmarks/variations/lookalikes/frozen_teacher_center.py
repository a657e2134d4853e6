"""The running centre comes from a teacher whose parameters were frozen by a helper."""

import copy

import torch
from torch import nn


def freeze(module):
    for p in module.parameters():
        p.requires_grad = False
    return module


class Distiller(nn.Module):
    def __init__(self, student):
        super().__init__()
        self.student = student
        self.teacher = freeze(copy.deepcopy(student))
        self.register_buffer("center", torch.zeros(16))

    def forward(self, x):
        target = self.teacher(x)
        self.center = 0.9 * self.center + 0.1 * target.mean(0)
        return (self.student(x) - (target - self.center)).square().mean()


distiller = Distiller(nn.Sequential(nn.Linear(12, 128), nn.GELU(), nn.Linear(128, 16)))
for x in torch.randn(14, 64, 12):
    distiller.zero_grad()
    distiller(x).backward()
print(distiller.center.norm())
