"""The module-level cache is keyed by device and dtype, of which there are few."""

import torch

_DCT = {}


def dct_matrix(like):
    key = (like.device, like.dtype)
    if key not in _DCT:
        n = torch.arange(128, device=like.device, dtype=like.dtype)
        _DCT[key] = torch.cos(torch.pi / 128 * (n[:, None] + 0.5) * n)
    return _DCT[key]


for step in range(14):
    signal = torch.randn(16, 128, dtype=torch.float64 if step == 0 else torch.float32)
    print((signal @ dct_matrix(signal)).abs().max().item())
