"""The project's own decorator runs the evaluation under no_grad."""

import functools

import torch
from torch import nn


def evaluation(method):
    @functools.wraps(method)
    def wrapper(self, *args):
        self.model.eval()
        try:
            with torch.no_grad():
                return method(self, *args)
        finally:
            self.model.train()

    return wrapper


class Experiment:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 16))

    @evaluation
    def validate(self, batches):
        total = 0
        for x in batches:
            total += (self.model(x) - x).abs().mean()
        return total / len(batches)


print(Experiment().validate(torch.randn(14, 64, 16)))
