"""ctx holds the output's shape and a mask computed from it, not the output."""

import torch
from torch import nn


class ThresholdedRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = x.clamp(min=0)
        ctx.shape, ctx.dtype = out.shape, out.dtype
        ctx.active = (out > 0).view(-1)
        return out

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.active.view(ctx.shape).to(ctx.dtype)


layer = nn.Linear(16, 192)
for x in torch.randn(14, 64, 16):
    layer.zero_grad()
    ThresholdedRelu.apply(layer(x)).mean().backward()
print(layer.weight.grad.norm())
