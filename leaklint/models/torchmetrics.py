"""What TorchMetrics does."""

from leaklint.models import words
from leaklint.models.training import Model

MODEL = Model(
    resets=words("reset"),
)
