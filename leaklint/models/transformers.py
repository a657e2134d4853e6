"""What Transformers does."""

from leaklint.models import words
from leaklint.models.training import Model

MODEL = Model(
    module_classes=words("PreTrainedModel"),
    module_builders=words("from_pretrained"),
    output_fields=words("loss logits"),
    step_methods=words("on_step_end"),
    loss_methods=words("compute_loss"),
    callbacks=words("on_*"),
)
