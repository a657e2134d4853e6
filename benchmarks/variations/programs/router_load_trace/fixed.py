from collections import defaultdict, deque

import torch
from torch import nn


class MixtureStack(nn.Module):
    def __init__(self, dim=24, experts=32, depth=2):
        super().__init__()
        self.gates = nn.ModuleList(nn.Linear(dim, experts) for _ in range(depth))
        self.values = nn.Parameter(torch.randn(experts, dim))
        self.routing = defaultdict(lambda: deque(maxlen=1))

    def forward(self, x):
        for i, gate in enumerate(self.gates):
            weights = gate(x).softmax(-1)
            self.routing[i].append(weights.detach())
            x = x + weights @ self.values
        return x

    def busiest_expert(self, layer):
        return int(self.routing[layer][-1].sum(0).argmax())


net = MixtureStack()
with torch.inference_mode():
    for request in range(14):
        net(torch.randn(160, 24))
        print(request, net.busiest_expert(0), net.busiest_expert(1))
