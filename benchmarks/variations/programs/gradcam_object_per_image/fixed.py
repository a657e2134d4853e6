import torch
from torch import nn


class ActivationMap:
    def __init__(self, model, layer):
        self.model = model
        self.activation = None
        self._handle = layer.register_forward_hook(self._capture)

    def _capture(self, module, args, output):
        self.activation = output.detach().clone()

    def release(self):
        self._handle.remove()

    def __call__(self, image):
        with torch.no_grad():
            self.model(image[None])
        return self.activation[0].mean(0)


def explain(model, image):
    cam = ActivationMap(model, model[1])
    peak = cam(image).argmax().item()
    cam.release()
    return peak


model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
for image in torch.rand(14, 3, 26, 26):
    print(explain(model, image))
