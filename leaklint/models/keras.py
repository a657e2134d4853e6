"""What Keras does, under any of its names."""

from leaklint.models import Framework, Patterns, Predictor, within, words

CLEAR_SESSION = "keras.backend.clear_session"
CLONE = "keras.models.clone_model"
#: The packages that are Keras. A fix takes the one that the file uses.
HOMES = ("tensorflow.compat.v1.keras", "tensorflow.keras", "tf_keras", "keras")

_MODELS = within(
    "keras",
    "Model Sequential models.load_model models.model_from_json applications.*[A-Z]*",
) | {CLONE}
MODELS = Patterns(_MODELS)
FITTERS = words("fit fit_generator train_on_batch")
RUNNERS = FITTERS | words("evaluate predict")

TABLE = Framework(
    packages=words("keras tf_keras"),
    aliases={
        "tensorflow.keras": "keras",
        "tensorflow.python.keras": "keras",
        "tf_keras": "keras",
        "keras.models.Model": "keras.Model",
        "keras.models.Sequential": "keras.Sequential",
        "keras.saving.load_model": "keras.models.load_model",
        "keras.utils.clear_session": CLEAR_SESSION,
    },
    operations=Patterns(within("keras", "ops.[a-z]*")),
    holders=Patterns(
        _MODELS,
        within(
            "keras",
            """Variable layers.Dense layers.*Conv* layers.Embedding layers.LSTM layers.GRU
            layers.SimpleRNN layers.*Normalization layers.*Attention""",
        ),
    ),
    state_makers=words("add_weight"),
    is_cyclic=True,
)

PREDICTOR = Predictor(
    "Keras",
    MODELS,
    words("evaluate fit predict"),
    position=0,
    lengths=frozenset(),
    minds_batch_size=False,
    cure="pad the input to a fixed length, or call `model(x)`, which keeps nothing",
)
