"""Train a per-pixel defect detector and report its best F1 as it goes."""
import torch
from torch import nn
from torchmetrics.classification import BinaryPrecisionRecallCurve

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(1, 24, 3, padding=1), nn.ReLU(), nn.Conv2d(24, 24, 3, padding=1), nn.ReLU(), nn.Conv2d(24, 1, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
curve = BinaryPrecisionRecallCurve()


def sample(count):
    masks = (torch.rand(count, 1, 48, 48) > 0.9).long()
    return masks + 0.4 * torch.randn(count, 1, 48, 48), masks


def train_epoch():
    for step in range(30):
        images, masks = sample(4)
        logits = model(images)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, masks.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        curve.update(logits.detach().sigmoid(), masks)


for epoch in range(8):
    train_epoch()
    precision, recall, _ = curve.compute()
    curve.reset()
    print(epoch, (2 * precision * recall / (precision + recall + 1e-8)).max().item())
