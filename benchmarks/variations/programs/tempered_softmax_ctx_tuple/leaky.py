import torch
from torch import nn
from torch.autograd import Function


class TemperedSoftmax(Function):
    @staticmethod
    def forward(ctx, scores, tau):
        probs = torch.softmax(scores / tau, dim=-1)
        ctx.state = (probs, tau)
        return probs

    @staticmethod
    def backward(ctx, grad):
        probs, tau = ctx.state
        return probs * (grad - (grad * probs).sum(-1, keepdim=True)) / tau, None


tempered_softmax = TemperedSoftmax.apply
head = nn.Linear(10, 200)
for step in range(14):
    loss = -tempered_softmax(head(torch.randn(64, 10)), 0.5)[:, 0].log().mean()
    head.zero_grad()
    loss.backward()
    print(step, loss.item())
