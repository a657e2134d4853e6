import torch
import torch.nn.functional as F
from torch import nn

inputs, labels = torch.randn(240, 5, 16), torch.randint(4, (240,))
model = nn.Sequential(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), nn.Flatten(), nn.Linear(80, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
difficulty = torch.zeros(len(inputs))

for idx in torch.randperm(len(inputs)).split(16):
    per_sample = F.cross_entropy(model(inputs[idx]), labels[idx], reduction="none")
    optimizer.zero_grad()
    per_sample.mean().backward()
    optimizer.step()
    difficulty[idx] = per_sample

print("hardest:", difficulty.topk(5).indices.tolist())
