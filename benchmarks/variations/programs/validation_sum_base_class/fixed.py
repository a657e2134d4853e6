from abc import ABC, abstractmethod

import torch
from torch import nn


class Task(ABC):
    @abstractmethod
    def compute_loss(self, batch): ...

    @torch.no_grad()
    def validate(self, batches):
        weighted, n = 0, 0
        for batch in batches:
            loss, size = self.compute_loss(batch)
            weighted += loss * size
            n += size
        return (weighted / n).item()


class Reconstruction(Task):
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(20, 160), nn.ELU(), nn.Linear(160, 20)).eval()

    def compute_loss(self, batch):
        x = batch["features"]
        return (self.net(x) - x).abs().mean(), len(x)


print(Reconstruction().validate({"features": torch.randn(48, 20)} for _ in range(15)))
