import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks


def saved_bytes(model, x):
    sizes = []

    def pack(tensor):
        sizes.append(tensor.numel() * tensor.element_size())
        return tensor.detach()

    with saved_tensors_hooks(pack, lambda packed: packed):
        model(x)
    return sum(sizes)


model = nn.Sequential(nn.Linear(16, 160), nn.Tanh(), nn.Linear(160, 160), nn.Sigmoid())
for batch in torch.randn(14, 48, 16):
    print(saved_bytes(model, batch))
