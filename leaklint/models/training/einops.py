"""What einops does."""

from __future__ import annotations

from leaklint.models import within
from leaklint.models.training import Model

MODEL = Model(graph_passers=within("einops", "einsum rearrange reduce repeat"))
