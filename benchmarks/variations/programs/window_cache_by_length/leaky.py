import torch

_BIAS_CACHE = {}


def distance_bias(length, dtype=torch.float32):
    key = (length, dtype)
    if key not in _BIAS_CACHE:
        positions = torch.arange(length, dtype=dtype)
        _BIAS_CACHE[key] = -(positions[:, None] - positions).abs()
    return _BIAS_CACHE[key]


def smooth(clip):
    return (clip @ clip.T + distance_bias(len(clip))).softmax(-1) @ clip


recording = torch.randn(100, 8)
for frame in torch.randn(15, 1, 8):
    recording = torch.cat([recording, frame])
    print(len(recording), smooth(recording)[-1].norm().item())
