"""What PyEDDL does, from its bug report: it has not been run."""

from leaklint.models import Framework, Patterns, Predictor, within, words

TABLE = Framework(packages=words("pyeddl"), aliases={"pyeddl._core": "pyeddl"})

PREDICTOR = Predictor(
    "EDDL",
    Patterns(),
    within("pyeddl.eddl", "evaluate predict"),
    position=1,
    lengths=words("bs"),
    minds_batch_size=True,
    cure="use one batch size, and pad the smaller batches",
)
