"""Train a letter classifier on text that is drawn on the fly."""
import random
import string

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Letters(Dataset):
    def __init__(self):
        self.font = ImageFont.load_default(20)

    def __len__(self):
        return 40_000

    def __getitem__(self, index):
        label = random.randrange(26)
        image = Image.new("L", (28, 28))
        ImageDraw.Draw(image).text((random.randint(2, 8), 2), string.ascii_uppercase[label], fill=255, font=self.font)
        return torch.from_numpy(np.asarray(image, dtype=np.float32) / 255), label


model = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 26))
optimizer = torch.optim.Adam(model.parameters())
for images, labels in DataLoader(Letters(), batch_size=64):
    loss = nn.functional.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
