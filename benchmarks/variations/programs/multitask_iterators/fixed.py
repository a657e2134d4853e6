import itertools as it

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class TaskMixer:
    def __init__(self, datasets, batch_size):
        self.loaders = {name: DataLoader(ds, batch_size, shuffle=True) for name, ds in datasets.items()}
        self.streams = {name: it.chain.from_iterable(it.repeat(dl)) for name, dl in self.loaders.items()}

    def draw(self):
        return {name: next(stream) for name, stream in self.streams.items()}


tasks = {name: TensorDataset(torch.randn(800, 256), torch.randint(3, (800,))) for name in ("pos", "ner")}
mixer = TaskMixer(tasks, 24)
heads = nn.ModuleDict({name: nn.Linear(256, 3) for name in tasks})
for update in range(14):
    loss = sum(nn.functional.cross_entropy(heads[name](x), y) for name, (x, y) in mixer.draw().items())
    heads.zero_grad()
    loss.backward()
    print(update, loss.item())
