import torch
from torch import nn


class TaylorImportance:
    def __init__(self, layer):
        self.score = torch.zeros(layer.out_features)
        layer.register_forward_hook(self.on_forward)

    def on_forward(self, layer, args, output):
        def on_backward(grad):
            self.score += (grad * output.detach()).abs().sum(0)

        output.register_hook(on_backward)


net = nn.Sequential(nn.Linear(12, 192), nn.Tanh(), nn.Linear(192, 1))
importance = TaylorImportance(net[0])
for batch in torch.randn(14, 64, 12):
    net.zero_grad()
    net(batch).square().mean().backward()
print(importance.score.argsort()[:5].tolist())
