"""The pool only grows until it is full, then replaces entries at random."""

import random

import torch
from torch import nn


class ImagePool:
    def __init__(self, capacity):
        self.capacity, self.images = capacity, []

    def query(self, image):
        image = image.detach()
        if len(self.images) < self.capacity:
            self.images.append(image)
            return image
        slot = random.randrange(self.capacity)
        old, self.images[slot] = self.images[slot], image
        return old


generator, pool = nn.Linear(8, 4096), ImagePool(3)
for step in range(16):
    print(pool.query(generator(torch.randn(4, 8))).std().item())
