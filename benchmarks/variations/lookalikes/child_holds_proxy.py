"""The child is given a weak proxy of its owner."""

import weakref

import torch
from torch import nn


class GradientReport:
    def __init__(self, trainer):
        self.trainer = trainer

    def __call__(self):
        return self.trainer.model.weight.grad.norm().item()


class Trainer:
    def __init__(self):
        self.model = nn.Linear(96, 96)
        self.report = GradientReport(weakref.proxy(self))

    def step(self):
        self.model(torch.randn(8, 96)).abs().mean().backward()
        return self.report()


for seed in range(14):
    print(Trainer().step())
