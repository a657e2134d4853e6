"""The forward method is wrapped for the length of a with block and the wrapper is then deleted."""

from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def input_noise(module, sigma):
    original = module.forward
    module.forward = lambda x: original(x + sigma * torch.randn_like(x))
    try:
        yield
    finally:
        del module.forward


for level in range(14):
    layer = nn.Linear(128, 128)
    with input_noise(layer, 0.1 * level):
        print(layer(torch.ones(4, 128)).std().item())
