"""The per-step gradient hook closes over a mask and a size, not over its own tensor."""

import torch
from torch import nn


class ClippedNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.out = nn.Linear(16, 160), nn.Linear(160, 1)

    def forward(self, x):
        h = self.fc(x)
        inside, batch = h.abs() < 1, h.shape[0]
        h.register_hook(lambda h: h * inside / batch)
        return self.out(h)


net = ClippedNet()
for x in torch.randn(14, 64, 16):
    net.zero_grad()
    net(x).sum().backward()
print(net.fc.weight.grad.norm())
