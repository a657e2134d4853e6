"""Fit an autoencoder to satellite tiles, with a preview picture for each epoch."""
import io

import lightning as L
import matplotlib
import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.utils.data import DataLoader

matplotlib.use("Agg")


class Autoencoder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.GELU(), nn.ConvTranspose2d(8, 3, 4, stride=4), nn.Sigmoid())

    def training_step(self, batch, index):
        return nn.functional.mse_loss(self.net(batch), batch)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


class Preview(L.Callback):
    def __init__(self, tile):
        self.tile = tile

    @torch.no_grad()
    def on_train_epoch_end(self, trainer, module):
        restored = module.net(self.tile[None])[0]
        figure, axes = plt.subplots(1, 2, figsize=(6, 3))
        for axis, image in zip(axes, (self.tile, restored)):
            axis.imshow(image.permute(1, 2, 0).numpy())
            axis.set_axis_off()
        picture = io.BytesIO()
        figure.savefig(picture, format="jpeg")
        self.latest = picture.getvalue()
        figure.clear()
        plt.close(figure)


tiles = torch.rand(8, 3, 192, 192)
preview = Preview(tiles[0])
trainer = L.Trainer(
    max_epochs=60,
    accelerator="cpu",
    callbacks=[preview],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Autoencoder(), DataLoader(tiles, batch_size=4))
print(len(preview.latest))
