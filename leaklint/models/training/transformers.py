"""What Transformers does."""

from __future__ import annotations

from leaklint.models import within, words
from leaklint.models.training import Model

MODEL = Model(
    module_classes=words("PreTrainedModel")
    | within(
        "transformers",
        """AutoModel* *[!.]For[A-Z]* *Model *ModelWith[A-Z]* *Backbone *Decoder *Encoder
        *EncoderWithSVTR *Head *HifiGan *VQVAE *VisionTransformer BltPatcher DPR*Reader
        FlavaImageCodebook Molmo*Adapter NemotronH_Omni_* PPDocLayout*ReadingOrder *Code2Wav*
        UVDocBridge""",
    ),
    other_classes=within(
        "transformers",
        "TF* Flax* *Config *DataCollator* *ForRope *Output* *Processor *Tokenizer *TokenizerFast",
    ),
    module_builders=words("from_pretrained from_config _from_config"),
    submodules=words(
        """base_model bert classifier decoder embeddings encoder language_model lm_head model pooler
        roberta text_model text_projection transformer vision_model vision_tower visual_projection
        get_audio_features get_image_features get_text_features"""
    ),
    inference_methods=words("generate"),
    output_fields=words(
        """*attentions *_embeds *feature_maps *hidden_state *hidden_states *logits *loss
        *past_key_values *audio_outputs *image_outputs *video_outputs *projection_state
        *router_probs embeddings extract_features last_hidden_state logits loss pooler_output
        predicted_depth reconstruction spectrogram"""
    ),
    step_methods=words(
        """on_optimizer_step on_pre_optimizer_step on_prediction_step on_step_begin on_step_end
        on_substep_end prediction_step"""
    ),
    epoch_methods=words("on_epoch_begin on_epoch_end on_evaluate on_log on_save"),
    loss_methods=words("compute_loss"),
    callbacks=words("on_* prediction_step"),
)
