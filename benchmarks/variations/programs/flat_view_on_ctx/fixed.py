import torch
from torch import nn


class ChannelExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.clamp(max=5).exp()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        rows = ctx.saved_tensors[0].flatten(0, -2)
        return (grad.reshape(rows.shape) * rows).view_as(grad)


class RateHead(nn.Linear):
    def forward(self, x):
        return ChannelExp.apply(super().forward(x))


head = RateHead(8, 96)
for step in range(14):
    loss = (head(torch.randn(8, 16, 8)) - 1).abs().mean()
    head.zero_grad()
    loss.backward()
    print(step, loss.item())
