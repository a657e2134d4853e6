"""The hook is registered from the per-call method, but only on the first call."""

import torch
from torch import nn

features = {}


def keep_output(module, args, output):
    features["penultimate"] = output.detach()


class Extractor:
    def __init__(self, model):
        self.model, self._hooked = model, False

    def _ensure_hook(self):
        if self._hooked:
            return
        self.model[1].register_forward_hook(keep_output)
        self._hooked = True

    def __call__(self, x):
        self._ensure_hook()
        self.model(x)
        return features["penultimate"]


extract = Extractor(nn.Sequential(nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 2)))
for x in torch.randn(14, 64, 16):
    print(extract(x).mean().item())
