"""The trainer's handlers are installed only while it is fitting."""

import atexit
import signal

import torch
from torch import nn


class Trainer:
    def __init__(self):
        self.model, self.stop = nn.Linear(96, 96), False

    def request_stop(self, *_):
        self.stop = True

    def flush(self):
        print("interrupted with", self.model.weight.norm().item())

    def fit(self):
        previous = signal.signal(signal.SIGTERM, self.request_stop)
        atexit.register(self.flush)
        try:
            self.model(torch.randn(8, 96)).square().mean().backward()
        finally:
            atexit.unregister(self.flush)
            signal.signal(signal.SIGTERM, previous)


for run in range(14):
    Trainer().fit()
