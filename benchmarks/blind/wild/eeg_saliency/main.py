"""Average Grad-CAM maps over EEG recordings."""
import torch
from torch import nn


class GradCAM:
    def __init__(self, model, layer):
        self.model = model
        self.activations, self.gradients = [], []
        layer.register_forward_hook(self.on_forward)
        layer.register_full_backward_hook(self.on_backward)

    def on_forward(self, module, inputs, output):
        self.activations.append(output.detach())

    def on_backward(self, module, grad_input, grad_output):
        self.gradients.append(grad_output[0].detach())

    def __call__(self, signals, category):
        self.activations, self.gradients = [], []
        self.model.zero_grad()
        self.model(signals)[:, category].sum().backward()
        weights = self.gradients[0].mean((2, 3), keepdim=True)
        return (weights * self.activations[0]).sum(1).relu()


model = nn.Sequential(
    nn.Conv2d(1, 16, (1, 9), padding=(0, 4)),
    nn.ELU(),
    nn.Conv2d(16, 32, (62, 1)),
    nn.ELU(),
    nn.Conv2d(32, 32, (1, 5)),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(32, 2),
).eval()

average = torch.zeros(1, 246)
for recording in range(150):
    signals = torch.randn(8, 1, 62, 250)
    cam = GradCAM(model, model[4])
    average += cam(signals, recording % 2).mean(0) / 150
print(average.argmax().item())
