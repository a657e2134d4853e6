"""Only the indices half of torch.max reaches the running totals."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(16, 160), nn.ReLU(), nn.Linear(160, 5))
confusion, hits = torch.zeros(5, 5), 0
for x in torch.randn(14, 64, 16):
    y = x[:, :5].argmax(1)
    logits = model(x)
    _, predicted = torch.max(logits, 1)
    confusion += nn.functional.one_hot(y, 5).float().T @ nn.functional.one_hot(predicted, 5).float()
    hits += logits.topk(2).indices.eq(y[:, None]).any(1).float().sum()
print(confusion.trace(), hits)
