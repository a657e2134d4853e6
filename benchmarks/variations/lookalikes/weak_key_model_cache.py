"""The per-model cache holds its keys weakly, and its values do not point back."""

import weakref

import torch
from torch import nn

_initial_weights = weakref.WeakKeyDictionary()


def distance_from_init(model):
    flat = nn.utils.parameters_to_vector(model.parameters()).detach()
    if model not in _initial_weights:
        _initial_weights[model] = flat
    return (flat - _initial_weights[model]).norm().item()


for trial in range(14):
    model = nn.Linear(96, 96)
    distance_from_init(model)
    model.weight.data.add_(0.01 * torch.randn(96, 96))
    print(distance_from_init(model))
