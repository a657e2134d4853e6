"""The state is stored with its graph but detached before its next use, so only one step is ever kept."""

from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Memory:
    hidden: torch.Tensor

    def detached(self):
        return Memory(self.hidden.detach())


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(8, 48)
        self.memory = Memory(torch.zeros(1, 8, 48))

    def forward(self, segment):
        out, hidden = self.rnn(segment, self.memory.detached().hidden)
        self.memory = Memory(hidden)
        return out


reader = Reader()
for segment in torch.randn(14, 5, 8, 8):
    reader.zero_grad()
    reader(segment).square().mean().backward()
print(reader.memory.hidden.norm().item())
