import torch
from torch import nn


def calibrate(model, batches):
    peaks = {}

    def observe(name):
        def hook(module, args, output):
            current = output.detach().abs().max()
            peaks[name] = torch.maximum(peaks.get(name, current), current)

        return hook

    handles = [m.register_forward_hook(observe(n)) for n, m in model.named_children()]
    for batch in batches:
        model(batch)
    for handle in handles:
        handle.remove()
    return {name: peak.item() / 127 for name, peak in peaks.items()}


model = nn.Sequential(nn.Linear(16, 96), nn.ReLU(), nn.Linear(96, 8)).eval()
print(calibrate(model, torch.randn(14, 40, 16)))
