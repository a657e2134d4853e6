"""The slices are copied into a preallocated table, so no view outlives its batch."""

import torch
from torch import nn


@torch.no_grad()
def embed(encoder, batches):
    table = torch.empty(len(batches), 2, 96)
    for i, ids in enumerate(batches):
        hidden = encoder(ids)
        table[i] = hidden[:, 0]
    return table


encoder = nn.Sequential(nn.Embedding(200, 96), nn.LayerNorm(96))
print(embed(encoder, torch.randint(200, (15, 2, 128))).std())
