import torch
from torch import nn


class Consolidation:
    def __init__(self, reference, strength):
        self.anchor = {n: p.detach().clone() for n, p in reference.named_parameters()}
        self.strength = strength

    @torch.no_grad()
    def after_backward(self, model):
        for name, param in model.named_parameters():
            drift = param - self.anchor[name]
            param.grad = param.grad + self.strength * drift.tanh()


def build():
    return nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 2))


def finetune(callback):
    model = build()
    for _ in range(2):
        model.zero_grad()
        loss = model(torch.randn(8, 64)).square().mean()
        loss.backward()
        callback.after_backward(model)
        for param in model.parameters():
            param.data -= 0.1 * param.grad
    return loss.item()


ewc = Consolidation(build(), 0.5)
for task in range(14):
    print(task, finetune(ewc))
