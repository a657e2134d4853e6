import torch
from torch import nn


class Logbook:
    def __init__(self):
        self.series = {}

    def log(self, **scalars):
        for name, value in scalars.items():
            self.series.setdefault(name, []).append(value.item())

    def summary(self):
        return {name: round(float(sum(values) / len(values)), 3) for name, values in self.series.items()}


critic = nn.Sequential(nn.Linear(2, 128), nn.LeakyReLU(0.2), nn.Linear(128, 1))
book = Logbook()
for step in range(14):
    real, fake = torch.randn(64, 2) + 2, torch.randn(64, 2)
    d_loss = critic(fake).mean() - critic(real).mean()
    critic.zero_grad()
    d_loss.backward()
    for w in critic.parameters():
        w.data.sub_(0.01 * w.grad).clamp_(-0.1, 0.1)
    book.log(d_loss=d_loss, held_out=critic(torch.randn(64, 2) + 2).mean())
print(book.summary())
