"""What Diffusers does."""

from __future__ import annotations

from leaklint.models import within, words
from leaklint.models.training import Model

# A pipeline is no module, and runs under `no_grad`.
MODEL = Model(
    module_classes=words("ModelMixin")
    | within(
        "diffusers",
        "*Autoencoder* *Adapter *Decoder *Encoder *Model *Transformer *UNet *VAE *Vae *Vocoder",
    ),
    other_classes=within("diffusers", "Flax* Onnx* *EMAModel *Output *Pipeline"),
    module_builders=words("from_pretrained from_config from_single_file"),
    submodules=within("diffusers", "decode encode"),
    output_fields=words("*latent_dist latents sample"),
)
