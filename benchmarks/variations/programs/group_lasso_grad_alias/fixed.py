import torch
from torch import nn


def add_sparsity(model, strength):
    for m in model.modules():
        if isinstance(m, nn.Linear):
            w, g = m.weight, m.weight.grad
            g.add_(w.data / w.data.norm(dim=1, keepdim=True), alpha=strength)


def trial(strength):
    model = nn.Sequential(nn.Linear(80, 80), nn.ReLU(), nn.Linear(80, 5))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in torch.randn(3, 16, 80):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), x[:, :5].argmax(1)).backward()
        add_sparsity(model, strength)
        optimizer.step()
    return model[0].weight.norm(dim=1).min().item()


for strength in torch.logspace(-3, 0, 14).tolist():
    print(f"{strength:.4f} {trial(strength):.4f}")
