from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class EpochStats:
    bce: float = 0.0
    dice: float = 0.0
    batches: int = 0


def criterion(logits, mask):
    prob = logits.sigmoid()
    dice = 1 - 2 * (prob * mask).sum() / (prob.sum() + mask.sum() + 1)
    return F.binary_cross_entropy_with_logits(logits, mask), dice


def run_epoch(net, opt, batches):
    stats = EpochStats()
    for image, mask in batches:
        bce, dice = criterion(net(image), mask)
        opt.zero_grad()
        (bce + dice).backward()
        opt.step()
        stats.bce += bce.item()
        stats.dice += dice.item()
        stats.batches += 1
    return stats


net = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU(), nn.Conv2d(4, 1, 1))
data = [(x, (x > 0).float()) for x in torch.randn(15, 2, 1, 8, 8)]
stats = run_epoch(net, torch.optim.SGD(net.parameters(), lr=0.1), data)
print(f"bce {stats.bce / stats.batches:.3f} dice {stats.dice / stats.batches:.3f}")
