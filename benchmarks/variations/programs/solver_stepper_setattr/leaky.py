import torch
from torch import nn


class Integrator(nn.Module):
    def configure(self, method):
        stepper = getattr(self, f"_{method}_step")
        setattr(self, "advance", stepper)

    def _euler_step(self, y, dt):
        return y + dt * self(y)

    def _midpoint_step(self, y, dt):
        return y + dt * self(y + dt / 2 * self(y))


class LinearField(Integrator):
    def __init__(self, dim, method):
        super().__init__()
        self.matrix = nn.Parameter(torch.randn(dim, dim) / dim)
        self.configure(method)

    def forward(self, y):
        return y @ self.matrix


dt = 1.0
while dt > 1e-4:
    system = LinearField(120, "midpoint")
    print(dt, system.advance(torch.ones(120), dt).norm().item())
    dt /= 2
