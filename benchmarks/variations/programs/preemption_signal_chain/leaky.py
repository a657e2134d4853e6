import signal

import torch
from torch import nn


class Trainer:
    def __init__(self, width):
        self.model = nn.Linear(width, width)
        self.should_stop = False
        self._previous = signal.signal(signal.SIGTERM, self._on_sigterm)

    def _on_sigterm(self, signum, frame):
        self.should_stop = True
        if callable(self._previous):
            self._previous(signum, frame)

    def fit(self, steps=2):
        for _ in range(steps):
            loss = self.model(torch.randn(8, self.model.in_features)).square().mean()
            loss.backward()
            if self.should_stop:
                break
        return loss.item()


for run in range(14):
    print(run, Trainer(96).fit())
