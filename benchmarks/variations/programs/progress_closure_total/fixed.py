import torch
from torch import nn


def make_reporter(every):
    total, seen = 0.0, 0

    def report(value):
        nonlocal total, seen
        total = total + value
        seen += 1
        if seen % every == 0:
            print(f"[{seen}] mean objective {total / seen:.4f}")

    return report


def fit(model, steps, report):
    step = 0
    while step < steps:
        x = torch.randn(8, 6, 16)
        objective = (model(x) - x.flip(1)).abs().mean()
        model.zero_grad()
        objective.backward()
        with torch.no_grad():
            for p in model.parameters():
                p -= 0.05 * p.grad
        report(objective.item())
        step += 1


fit(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 16, make_reporter(4))
