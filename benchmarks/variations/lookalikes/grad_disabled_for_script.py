"""Grad mode is switched off once for the whole script."""

import torch
from torch import nn

torch.set_grad_enabled(False)


class Streamer:
    def __init__(self):
        self.cell = nn.GRUCell(20, 96)
        self.hidden = None

    def feed(self, frame):
        self.hidden = self.cell(frame, self.hidden)
        return self.hidden.mean()


streamer, energy = Streamer(), 0
for frame in torch.randn(14, 32, 20):
    energy += streamer.feed(frame)
print(energy)
