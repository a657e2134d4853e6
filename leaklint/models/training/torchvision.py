"""What torchvision does."""

from leaklint.models import words
from leaklint.models.training import Model

MODEL = Model(
    module_packages=words("torchvision.models"),
)
