import torch
from torch import nn


class BinaryNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(16, 128), nn.Linear(128, 128)])

    def forward(self, x):
        for layer in self.layers:
            pre = layer(x)
            if pre.requires_grad:
                pre.register_hook(lambda g, z=pre: g * (z.abs() <= 1))
            x = pre + (pre.sign() - pre).detach()
        return x


net = BinaryNet()
for step in range(14):
    net.zero_grad()
    net(torch.randn(48, 16)).mean().backward()
    print(step, net.layers[0].weight.grad.norm().item())
