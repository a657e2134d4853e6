"""Only the two best snapshots stay on the heap."""

import copy
import heapq

import torch
from torch import nn

model, best = nn.Linear(96, 96), []
for epoch in range(16):
    loss = model(torch.randn(32, 96)).square().mean()
    model.zero_grad()
    loss.backward()
    with torch.no_grad():
        for p in model.parameters():
            p -= p.grad
    heapq.heappush(best, (-loss.item(), epoch, copy.deepcopy(model.state_dict())))
    if len(best) > 2:
        heapq.heappop(best)
print([epoch for _, epoch, _ in best])
