"""The meter is handed live losses but turns them into numbers itself."""

import torch
from torch import nn


class MetricLogger:
    def __init__(self):
        self.totals, self.count = {}, 0

    def update(self, **values):
        self.count += 1
        for name, value in values.items():
            if isinstance(value, torch.Tensor):
                value = value.item()
            self.totals[name] = self.totals.get(name, 0.0) + value


model, logger = nn.Sequential(nn.Linear(16, 128), nn.GELU(), nn.Linear(128, 16)), MetricLogger()
for x in torch.randn(14, 64, 16):
    loss = (model(x) - x).abs().mean()
    model.zero_grad()
    loss.backward()
    logger.update(loss=loss, lr=0.1)
print(logger.totals["loss"] / logger.count)
