"""A generator-based context manager turns grad mode off around the rollout."""

from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def evaluating(module):
    was_training = module.training
    module.eval()
    with torch.inference_mode():
        yield module
    module.train(was_training)


dynamics = nn.Sequential(nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 32))
state = torch.randn(64, 32)
with evaluating(dynamics) as net:
    for t in range(14):
        state = state + 0.1 * net(state)
print(state.norm())
