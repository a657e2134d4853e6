from dataclasses import dataclass

import torch


@dataclass
class Config:
    dim: int = 4000
    restarts: int = 14


def energy(z):
    return (z**4 - 3 * z**2 + z).sum()


def newton_step(cfg):
    z = torch.randn(cfg.dim, requires_grad=True)
    torch.autograd.backward(energy(z), create_graph=True)
    (curvature,) = torch.autograd.grad(z.grad.sum(), z)
    with torch.no_grad():
        value = energy(z - z.grad / curvature.abs().clamp_min(1)).item()
    return value


cfg = Config()
best = float("inf")
for restart in range(cfg.restarts):
    best = min(best, newton_step(cfg))
print(best)
