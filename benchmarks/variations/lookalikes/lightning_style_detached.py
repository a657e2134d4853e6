"""The step keeps detached cross-entropy losses, and the list is cleared at each epoch's end."""

import torch
from torch import nn


class LitClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 4))
        self.step_losses, self.val_outputs = [], []

    def training_step(self, batch, batch_idx):
        loss = nn.functional.cross_entropy(self.net(batch), batch[:, :4].argmax(1))
        self.step_losses.append(loss.detach())
        return loss

    def validation_step(self, batch, batch_idx):
        self.val_outputs.append(self.net(batch).logsumexp(-1).mean())

    def on_train_epoch_end(self):
        print(torch.stack(self.step_losses).mean(), torch.stack(self.val_outputs).mean())
        self.step_losses.clear()
        self.val_outputs.clear()


module = LitClassifier()
for epoch in range(14):
    for i, batch in enumerate(torch.randn(3, 64, 16)):
        module.zero_grad()
        module.training_step(batch, i).backward()
    with torch.no_grad():
        module.validation_step(torch.randn(64, 16), 0)
    module.on_train_epoch_end()
