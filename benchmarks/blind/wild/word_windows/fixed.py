"""Learn word vectors from windows of token ids."""
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

VOCABULARY = 1000


class Windows(Dataset):
    def __init__(self, count, width):
        tokens = np.random.default_rng(0).integers(VOCABULARY, size=(count, width), dtype=np.int32)
        self.samples = tokens

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        window = torch.tensor(self.samples[index], dtype=torch.long)
        return window[:-1], window[-1]


def main():
    loader = DataLoader(Windows(50_000, 128), batch_size=128, num_workers=1)
    model = nn.Sequential(nn.EmbeddingBag(VOCABULARY, 32), nn.Linear(32, VOCABULARY))
    optimizer = torch.optim.Adam(model.parameters())
    for context, target in loader:
        loss = nn.functional.cross_entropy(model(context), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(loss.item())


if __name__ == "__main__":
    main()
