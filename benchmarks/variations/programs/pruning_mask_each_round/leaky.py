from functools import partial

import torch
from torch import nn


class MagnitudePruner:
    def __init__(self, model):
        self.weights = [m.weight for m in model.modules() if isinstance(m, nn.Linear)]
        self.handles = []

    def prune(self, fraction):
        self.handles = []
        for weight in self.weights:
            mask = (weight.abs() > weight.abs().quantile(fraction)).float()
            weight.data.mul_(mask)
            self.handles.append(weight.register_hook(partial(torch.mul, mask)))


model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 8))
pruner = MagnitudePruner(model)
for round_ in range(14):
    pruner.prune(0.05 * round_)
    model.zero_grad()
    model(torch.randn(8, 64)).square().mean().backward()
    print(round_, (model[0].weight.grad == 0).float().mean().item())
