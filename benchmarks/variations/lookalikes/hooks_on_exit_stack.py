"""Hooks are added at every call, and the exit stack removes them all."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import nn


def layer_outputs(model, x):
    seen = {}

    def save(name, module, args, output):
        seen[name] = output

    with ExitStack() as stack:
        for name, module in model.named_children():
            stack.callback(module.register_forward_hook(partial(save, name)).remove)
        with model.register_forward_hook(partial(save, "model")):
            model(x)
    return seen


model = nn.Sequential(nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 2))
for x in torch.randn(14, 64, 16):
    print({name: round(out.std().item(), 2) for name, out in layer_outputs(model, x).items()})
