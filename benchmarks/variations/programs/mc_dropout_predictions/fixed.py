from typing import NamedTuple

import torch
from torch import nn


class Prediction(NamedTuple):
    mean: torch.Tensor
    spread: torch.Tensor


class Predictor:
    def __init__(self, net, samples=4):
        self.net, self.samples = net, samples

    @torch.inference_mode()
    def predict(self, x):
        draws = torch.stack([self.net(x) for _ in range(self.samples)])
        return Prediction(draws.mean(0), draws.std(0))


def main():
    predictor = Predictor(nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Dropout(0.2), nn.Linear(256, 1)))
    by_site = {}
    for site, readings in enumerate(torch.randn(14, 12, 8)):
        by_site[site] = predictor.predict(readings)
    print(max(by_site, key=lambda s: by_site[s].spread.mean().item()))


main()
