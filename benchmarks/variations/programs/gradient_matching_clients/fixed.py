import copy

import torch
from torch import nn


def gradient_penalty(model, x):
    loss = model(x).square().mean()
    grads = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
    return sum(g.square().sum() for g in grads)


def leakage_score(server_model):
    local = copy.deepcopy(server_model)
    x = torch.randn(8, 64, requires_grad=True)
    (sensitivity,) = torch.autograd.grad(gradient_penalty(local, x), x)
    return sensitivity.norm().item()


server = nn.Sequential(nn.Linear(64, 96), nn.Tanh(), nn.Linear(96, 4))
for client in range(14):
    print(client, leakage_score(server))
