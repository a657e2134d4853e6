"""Classes whose instances are values: a program makes and drops them as it does tensors."""

from leaklint.models import Patterns, words

MADE_AT_EVERY_STEP = Patterns(words("torch.Tensor torch.distributions.*"))
