"""The running sums are of input data, which has no graph."""

import torch
from torch import nn


class RunningNorm:
    def __init__(self, dim):
        self.mean, self.count = torch.zeros(dim), 0

    def __call__(self, x):
        self.count += 1
        self.mean = self.mean + (x.mean(0) - self.mean) / self.count
        return x - self.mean


normalise, model = RunningNorm(32), nn.Linear(32, 128)
class_counts = torch.zeros(128)
for x in torch.randn(14, 64, 32):
    y = torch.randint(128, (64,))
    loss = nn.functional.cross_entropy(model(normalise(x)), y)
    model.zero_grad()
    loss.backward()
    class_counts += torch.bincount(y, minlength=128)
print(normalise.mean.norm(), class_counts.max())
