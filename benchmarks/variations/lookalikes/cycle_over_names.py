"""itertools.cycle runs over the task names, while the loaders are restarted by hand."""

import itertools

import torch
from torch.utils.data import DataLoader, TensorDataset

loaders = {name: DataLoader(TensorDataset(torch.randn(400, 256)), batch_size=32) for name in ("pos", "ner")}
iterators = {name: iter(loader) for name, loader in loaders.items()}
for task in itertools.islice(itertools.cycle(loaders), 18):
    try:
        (batch,) = next(iterators[task])
    except StopIteration:
        iterators[task] = iter(loaders[task])
        (batch,) = next(iterators[task])
    print(task, batch.mean().item())
