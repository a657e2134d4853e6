"""What Lightning does."""

from __future__ import annotations

from leaklint.models import words
from leaklint.models.training import Model

_EVALUATION = ("validation", "test", "predict")


def _hooks(stages: tuple[str, ...], events: str) -> frozenset[str]:
    return frozenset(f"on_{stage}_{event}" for stage in stages for event in events.split())


_EVALUATION_STEPS = frozenset(f"{stage}_step" for stage in _EVALUATION)

MODEL = Model(
    module_classes=words("LightningModule"),
    module_builders=words("load_from_checkpoint"),
    step_methods=_EVALUATION_STEPS
    | _hooks(("train", *_EVALUATION), "batch_start batch_end")
    | words(
        """on_after_backward on_after_batch_transfer on_batch_end on_before_backward
        on_before_batch_transfer on_before_optimizer_step on_before_zero_grad
        configure_gradient_clipping lr_scheduler_step optimizer_step optimizer_zero_grad
        transfer_batch_to_device"""
    ),
    epoch_methods=_hooks(("train", "validation"), "epoch_start epoch_end")
    | _hooks(("validation",), "start end model_eval model_zero_grad")
    | words("on_save_checkpoint training_epoch_end validation_epoch_end"),
    step_counters=words("batch_idx"),
    step_tensors=words("batch outputs"),
    loss_methods=words("training_step"),
    no_grad_methods=_EVALUATION_STEPS
    | _hooks(_EVALUATION, "start end epoch_start epoch_end batch_start batch_end model_eval")
    | words("validation_step_end test_step_end validation_epoch_end test_epoch_end"),
    callbacks=words("on_* *_epoch_end"),
    backward_methods=words("manual_backward"),
    module_wrappers=words("setup_module"),
    freezers=words("freeze"),
)
