import torch
from torch import nn


class EulerSampler:
    def __init__(self, steps):
        self.sigmas = torch.linspace(1, 0, steps + 1).tolist()

    @torch.no_grad()
    def run(self, denoise, x):
        for now, then in zip(self.sigmas, self.sigmas[1:]):
            x = x + (then - now) * denoise(x, now)
        return x


class Diffusion(nn.Module):
    def __init__(self, dim, steps):
        super().__init__()
        self.net = nn.Linear(dim, dim)
        self.sampler = EulerSampler(steps)

    def predict_noise(self, x, sigma):
        return self.net(x) * sigma

    def sample(self, n):
        return self.sampler.run(self.predict_noise, torch.randn(n, self.net.in_features))


for steps in range(2, 16):
    print(steps, Diffusion(128, steps).sample(4).std().item())
