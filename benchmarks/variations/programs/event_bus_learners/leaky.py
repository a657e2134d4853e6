from collections import defaultdict

import torch
from torch import nn


class EventBus:
    def __init__(self):
        self._handlers = defaultdict(list)

    def on(self, event, handler):
        self._handlers[event].append(handler)

    def off(self, event, handler):
        self._handlers[event].remove(handler)

    def emit(self, event, *args):
        for handler in self._handlers[event]:
            handler(*args)


bus = EventBus()


class Learner:
    def __init__(self):
        self.net = nn.Linear(128, 96)
        self.noise = 1.0
        bus.on("anneal", self.anneal)

    def anneal(self, factor):
        self.noise *= factor

    def run(self):
        bus.emit("anneal", 0.5)
        result = self.net(self.noise * torch.randn(4, 128)).std().item()
        return result


for fold in range(14):
    print(fold, Learner().run())
