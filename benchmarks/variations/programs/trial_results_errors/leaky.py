from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class TrialResult:
    scale: float
    score: float | None = None
    error: object = None


def objective(scale):
    net = nn.Linear(128, 128)
    out = (net(torch.randn(16, 128)) * scale).exp()
    if not out.isfinite().all():
        raise FloatingPointError(f"overflow at scale {scale}")
    return out.mean().item()


def attempt(scale):
    try:
        return TrialResult(scale, score=objective(scale))
    except FloatingPointError as exc:
        return TrialResult(scale, error=exc)


results = []
for power in range(18):
    results.append(attempt(4.0**power))
print([str(r.error) for r in results if r.error is not None][:2])
