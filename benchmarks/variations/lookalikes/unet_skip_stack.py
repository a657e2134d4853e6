"""Skip connections are pushed on the way down and popped on the way up."""

import torch
from torch import nn


class UNet(nn.Module):
    def __init__(self, depth=3):
        super().__init__()
        self.down = nn.ModuleList(nn.Linear(64, 64) for _ in range(depth))
        self.up = nn.ModuleList(nn.Linear(64, 64) for _ in range(depth))
        self.skips = []

    def forward(self, x):
        for layer in self.down:
            x = layer(x).relu()
            self.skips.append(x)
        for layer in self.up:
            x = layer(x + self.skips.pop())
        return x


net = UNet()
for x in torch.randn(14, 64, 64):
    net.zero_grad()
    (net(x) - x).square().mean().backward()
print(len(net.skips))
