import torch
import torch.nn.functional as F
from torch import nn


class LitTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.head = nn.Linear(16, 5)
        self.training_step_outputs = []

    def training_step(self, batch, batch_idx):
        x, tags = batch
        loss = F.cross_entropy(self.head(self.body(x)).transpose(1, 2), tags)
        self.training_step_outputs.append(loss.detach())
        return {"loss": loss}

    def on_train_epoch_end(self):
        print("epoch loss", torch.stack(self.training_step_outputs).mean().item())
        self.training_step_outputs.clear()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


def fit(module, batches):
    optimizer = module.configure_optimizers()
    for batch_idx, batch in enumerate(batches):
        optimizer.zero_grad()
        module.training_step(batch, batch_idx)["loss"].backward()
        optimizer.step()
    module.on_train_epoch_end()


fit(LitTagger(), [(torch.randn(4, 7, 16), torch.randint(5, (4, 7))) for _ in range(16)])
