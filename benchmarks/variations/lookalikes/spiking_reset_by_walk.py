"""A helper walks the network and resets each membrane after every batch."""

import torch
from torch import nn


class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.v = 0.0

    def forward(self, current):
        self.v = 0.8 * self.v + current
        return torch.sigmoid(4 * (self.v - 1))


def reset_net(net):
    for module in net.modules():
        if hasattr(module, "reset"):
            module.reset()


net = nn.Sequential(nn.Linear(16, 96), Leaky(), nn.Linear(96, 4), Leaky())
for x in torch.randn(14, 32, 16):
    rate = sum(net(x) for _ in range(4)) / 4
    net.zero_grad()
    rate.mean().backward()
    reset_net(net)
print(rate.mean().item())
