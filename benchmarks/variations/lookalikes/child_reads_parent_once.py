"""The child is handed its owner but only copies two settings from it."""

import torch
from torch import nn


class Sampler:
    def __init__(self, model):
        self.dim = model.dim
        self.sigmas = model.noise_levels(4)

    def start(self, n):
        return self.sigmas[0] * torch.randn(n, self.dim)


class ScoreModel(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim
        self.net = nn.Linear(dim, dim)
        self.sampler = Sampler(self)

    def noise_levels(self, n):
        return torch.linspace(self.dim**0.5, 0.1, n)


for trial in range(14):
    model = ScoreModel(128)
    print(model.net(model.sampler.start(4)).std().item())
