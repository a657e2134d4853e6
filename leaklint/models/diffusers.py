"""What Diffusers does."""

from leaklint.models import words
from leaklint.models.training import Model

MODEL = Model(
    module_classes=words("ModelMixin"),
    module_builders=words("from_pretrained"),
)
