"""The summed loss and the carried state are both cut at the end of every window."""

import torch
from torch import nn

cell, readout = nn.LSTMCell(8, 64), nn.Linear(64, 8)
state, window_loss = None, 0
stream = iter(torch.randn(42, 16, 8))
for window in range(14):
    for _ in range(3):
        x = next(stream)
        state = cell(x, state)
        window_loss = window_loss + (readout(state[0]) - x).square().mean()
    window_loss.backward()
    print(window, window_loss.item())
    window_loss = 0
    state = tuple(s.detach() for s in state)
