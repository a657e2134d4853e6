"""What Lightning does."""

from leaklint.models import words
from leaklint.models.training import Model

MODEL = Model(
    module_classes=words("LightningModule"),
    step_methods=words("""validation_step test_step predict_step on_train_batch_start on_train_batch_end
        on_validation_batch_end on_test_batch_end on_predict_batch_end on_before_backward
        on_after_backward on_before_optimizer_step on_batch_end"""),
    step_counters=words("batch_idx"),
    loss_methods=words("training_step"),
    no_grad_methods=words("""validation_step test_step predict_step validation_step_end test_step_end
        on_validation_batch_start on_validation_batch_end on_test_batch_start on_test_batch_end
        on_predict_batch_start on_predict_batch_end on_validation_epoch_end on_test_epoch_end"""),
    callbacks=words("on_* *_epoch_end"),
    backward_methods=words("manual_backward"),
    freezers=words("freeze"),
)
