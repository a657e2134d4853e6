"""The cached method belongs to an enum, whose members live for ever anyway."""

import enum
import functools

import torch
from torch import nn


class Schedule(enum.Enum):
    LINEAR = 1
    QUADRATIC = 2

    @functools.cache
    def betas(self):
        return torch.linspace(0.01, 0.2, 8000) ** self.value


for trial in range(14):
    schedule = Schedule(1 + trial % 2)
    net = nn.Linear(8000, 2)
    print(schedule.name, net(schedule.betas()).norm().item())
