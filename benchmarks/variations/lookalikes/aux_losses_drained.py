"""The layers append live auxiliary losses, and the step takes the whole list away each time."""

import torch
from torch import nn

_AUX_LOSSES = []


def pop_aux_losses():
    global _AUX_LOSSES
    losses, _AUX_LOSSES = _AUX_LOSSES, []
    return losses


class Gate(nn.Linear):
    def forward(self, x):
        weights = super().forward(x).softmax(-1)
        _AUX_LOSSES.append(weights.mean(0).square().sum())
        return weights


net = nn.Sequential(Gate(16, 96), Gate(96, 96))
for x in torch.randn(14, 64, 16):
    loss = net(x)[:, 0].mean() + 0.01 * sum(pop_aux_losses())
    net.zero_grad()
    loss.backward()
print(loss.item())
