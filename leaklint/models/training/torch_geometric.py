"""What PyTorch Geometric does."""

from leaklint.models import words
from leaklint.models.training import Model

MODEL = Model(
    module_classes=words("MessagePassing"),
)
