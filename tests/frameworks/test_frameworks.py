"""`--confirm` with real TensorFlow, JAX and Matplotlib, and no torch: `make test-frameworks`."""

import json
import os
import sys
from pathlib import Path

import pytest
from conftest import BIN, ROOT, succeed

from leaklint.models import jax, keras, pyplot, tensorflow

ENVIRONMENT = os.environ.get("LEAKLINT_TEST_FRAMEWORKS")
PYTHON = Path(ENVIRONMENT or "", "bin/python").absolute()
PROGRAMS = ROOT / "benchmarks/frameworks/programs"
pytestmark = pytest.mark.skipif(not ENVIRONMENT, reason="run `make test-frameworks`")


def verdicts(workspace, *arguments):
    findings = workspace.findings("--confirm", "--python", PYTHON, *arguments)
    return [(f["code"], f["confirmation"]["verdict"]) for f in findings]


def test_there_is_no_torch(workspace):
    assert "No module named 'torch'" in workspace.run(PYTHON, "-c", "import torch").stderr


@pytest.mark.parametrize(
    ("data", "bars"),
    [("frameworks", ["right=9"]), ("framework_variations", ["right=15", "decoys_cleared=4"])],
)
def test_verdicts_agree_with_the_measurements(workspace, data, bars):
    score = [sys.executable, "-B", ROOT / "benchmarks/score.py", "confirm", "--at-most", "wrong=0"]
    score += ["--linter", BIN / "leaklint", "--data", ROOT / "benchmarks" / data]
    least = [word for bar in bars for word in ("--at-least", bar)]
    succeed(workspace.run(*score, *least, VIRTUAL_ENV=PYTHON.parent.parent))


def test_holders_and_cycles(workspace):
    workspace.write(
        "a.py",
        """
        import keras
        import tensorflow as tf
        from flax import nnx

        LAYERS = []

        class Registered(keras.layers.Layer):
            def __init__(self):
                super().__init__()
                self.table = self.add_weight(shape=(1000,))
                LAYERS.append(self)

        class Scale(tf.Module):
            def __init__(self):
                self.gain = tf.Variable(tf.ones(2000))
                self.chosen = self.apply

            def apply(self): ...

        class Head(nnx.Module):
            def __init__(self):
                self.linear = nnx.Linear(100, 30, use_bias=False, rngs=nnx.Rngs(0))
                self.chosen = self.apply

            def apply(self): ...

        for turn in range(12):
            Registered(), Scale(), Head()
        """,
    )
    found = [f["confirmation"] for f in workspace.findings("--confirm", "--python", PYTHON)]
    assert [(c["verdict"], c["bytes_per_turn"], c["cuda_bytes_per_turn"]) for c in found] == [
        ("confirmed", 4000, None),
        ("gc-delayed", 8000, None),
        ("gc-delayed", 12000, None),
    ]


def test_a_discarded_tensor_is_kept_by_a_graph(workspace):
    workspace.write(
        "a.py",
        """
        import numpy as np
        import tensorflow as tf

        with tf.Graph().as_default():
            for step in range(12):
                tf.constant(np.random.rand(10_000))
        """,
    )
    assert verdicts(workspace) == [("LK401", "confirmed")]


def test_a_short_loop_is_not_repeated_with_the_same_values(workspace):
    text = (PROGRAMS / "jax_step_as_static_argument/leaky.py").read_text()
    workspace.write("a.py", text.replace("range(12)", "range(6)"))
    assert verdicts(workspace) == [("LK504", "inconclusive")]


def test_a_named_gpu_is_the_only_one_shown_and_is_not_filled_at_the_start(workspace):
    settings = """import os
assert os.environ["CUDA_VISIBLE_DEVICES"] == "1"
assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
"""
    text = (PROGRAMS / "jax_step_as_static_argument/leaky.py").read_text()
    workspace.write("a.py", settings + text)
    (finding,) = workspace.findings("--confirm", "--python", PYTHON, "--device", "cuda:1")
    result = finding["confirmation"]
    assert (result["verdict"], result["device"]) == ("confirmed", "cpu"), "this JAX has no CUDA"


def test_in_the_users_command(workspace):
    workspace.write("a.py", (PROGRAMS / "keras_predict_growing_prompt/leaky.py").read_bytes())
    assert verdicts(workspace, "--", PYTHON, "a.py") == [("LK501", "confirmed")]


def test_fixes_are_proved(workspace):
    workspace.write("a.py", (PROGRAMS / "keras_cross_validation/leaky.py").read_bytes())
    workspace.write("b.py", (PROGRAMS / "pyplot_preview_per_epoch/leaky.py").read_bytes())
    flags = ["--confirm", "--fix", "--unsafe-fixes", "--output-format", "json"]
    report = json.loads(workspace.leaklint(*flags, "--python", PYTHON).stdout)
    assert ([f["code"] for f in report["fixed"]], report["findings"]) == (["LK503", "LK509"], [])


def test_every_name_in_the_tables_exists(workspace):
    patterns = (
        tensorflow.GRAPH_BUILDERS,
        keras.TABLE.holders,
        jax.TABLE.holders,
        jax.TABLE.operations,
    )
    names = {name for group in patterns for name in group.names if "*" not in name}
    names |= {*tensorflow.SESSIONS, *tensorflow.GRAPH_ENDERS, tensorflow.TAPE, tensorflow.FUNCTION}
    names |= {
        *pyplot.OPENERS,
        *pyplot.SWITCHES,
        pyplot.CLOSE,
        jax.JIT,
        *keras.TABLE.aliases.values(),
    }
    lookup = """
import functools, sys, flax.nnx, jax, keras, matplotlib.pyplot, tensorflow.compat.v1 as tensorflow
for name in sys.argv[1:]:
    first, *rest = name.split(".")
    functools.reduce(getattr, rest, globals()[first])
"""
    succeed(workspace.run(PYTHON, "-c", lookup, *sorted(names)))
