import torch


def distance_bias(length, dtype=torch.float32):
    positions = torch.arange(length, dtype=dtype)
    return -(positions[:, None] - positions).abs()


def smooth(clip):
    return (clip @ clip.T + distance_bias(len(clip))).softmax(-1) @ clip


recording = torch.randn(100, 8)
for frame in torch.randn(15, 1, 8):
    recording = torch.cat([recording, frame])
    print(len(recording), smooth(recording)[-1].norm().item())
