from itertools import cycle

import torch
from torch import nn
from torch.utils import data


class Domain(data.Dataset):
    def __init__(self, size, shift):
        self.size, self.shift = size, shift

    def __len__(self):
        return self.size

    def __getitem__(self, i):
        return torch.randn(1024) + self.shift


def make_loaders(batch_size):
    return data.DataLoader(Domain(120, 0.0), batch_size), data.DataLoader(Domain(50_000, 1.0), batch_size)


def adapt(encoder, source, target):
    pairs = zip(source, cycle(target))
    for xs, xt in pairs:
        gap = (encoder(xs).mean(0) - encoder(xt).mean(0)).norm()
        encoder.zero_grad()
        gap.backward()
        print(gap.item())


adapt(nn.Linear(1024, 4), *make_loaders(8))
