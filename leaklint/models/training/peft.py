"""What PEFT does."""

from __future__ import annotations

from leaklint.models import within, words
from leaklint.models.training import Model

MODEL = Model(
    module_classes=words("PeftModel")
    | within("peft", "*Model AutoPeftModel* PeftModel* get_peft_model"),
    # An adapter that is loaded is for inference, unless it is asked to be trainable.
    frozen_builders=within("peft", "*.from_pretrained"),
)
