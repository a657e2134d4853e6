"""What Nengo and NengoDL do."""

from leaklint.models import Framework, Patterns, Predictor, words

PROBE = "nengo.Probe"
DL_SIMULATOR = "nengo_dl.Simulator"
SIMULATORS = words("nengo.Simulator") | {DL_SIMULATOR}
#: Methods of a simulator that add to what its probes have recorded.
STEPPERS = words("run run_steps step")
#: Attributes through which every probe of a network can be reached.
PROBE_LISTS = words("probes all_probes all_objects")

TABLE = Framework(packages=words("nengo nengo_dl"), aliases={"nengo.probe.Probe": PROBE})

PREDICTOR = Predictor(
    "NengoDL",
    Patterns(frozenset({DL_SIMULATOR})),
    words("evaluate predict"),
    position=0,
    lengths=words("n_steps"),
    minds_batch_size=False,
    cure="use one number of steps with `predict_on_batch`, and read the earlier steps from its result",
)
