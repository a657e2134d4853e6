import torch
from torch import nn


class Callback:
    trainer = None

    def attach(self, trainer):
        self.trainer = trainer


class ClipGradients(Callback):
    def after_backward(self):
        for p in self.trainer.model.parameters():
            p.grad.clamp_(-0.1, 0.1)


class Trainer:
    def __init__(self, model, callbacks):
        self.model = model
        self.callbacks = list(callbacks)
        for callback in self.callbacks:
            callback.attach(self)

    def step(self, x):
        loss = self.model(x).abs().mean()
        loss.backward()
        for callback in self.callbacks:
            callback.after_backward()
        return loss.item()


for seed in range(14):
    torch.manual_seed(seed)
    print(seed, Trainer(nn.Linear(96, 96), [ClipGradients()]).step(torch.randn(8, 96)))
