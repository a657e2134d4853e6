import torch
from torch import nn


class TextEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(300, 48)
        self.mlp = nn.Sequential(nn.Linear(48, 128), nn.GELU(), nn.Linear(128, 16))

    def forward(self, ids):
        return nn.functional.normalize(self.mlp(self.embed(ids)).mean(0), dim=0)


def encode_all(encoder, passages):
    encoder.eval()
    for key, ids in passages:
        yield key, encoder(ids)


passages = [(f"p{i}", torch.randint(300, (70,))) for i in range(15)]
index = dict(encode_all(TextEncoder(), passages))
query = index["p0"]
print(sorted(index, key=lambda key: -(index[key] @ query).item())[:3])
