"""The benchmark's programs, scored as its own script scores them."""

import sys

import pytest
from conftest import BIN, ROOT


@pytest.mark.parametrize(
    ("data", "leaks"),
    [
        ("benchmarks", 36),
        ("benchmarks/variations", 44),
        ("benchmarks/frameworks", 12),
        ("benchmarks/framework_variations", 20),
    ],
)
def test_every_leak_is_found_and_nothing_else(workspace, data, leaks):
    score = [
        sys.executable,
        "-B",
        ROOT / "benchmarks/score.py",
        "programs",
        "--linter",
        BIN / "leaklint",
    ]
    bars = ["--at-least", f"found={leaks}", "--at-most", "false_alarms=0"]
    done = workspace.run(*score, "--data", ROOT / data, *bars)
    assert done.returncode == 0, done.stdout + done.stderr


def test_library_leaks_are_confirmed_at_the_users_line(workspace, device):
    scripts = [
        ROOT / f"benchmarks/origins/{name}.py"
        for name in ("snntorch_neurons", "spikingjelly_search")
    ]
    neurons, learner = workspace.findings("--isolated", "--confirm", "--device", device, *scripts)
    assert (neurons["line"], neurons["related"][0]["line"]) == (7, 47)
    assert "snntorch 0.9.1" in neurons["message"]
    assert neurons["confirmation"]["cuda_bytes_per_turn"] == 2048
    assert (learner["line"], learner["related"][0]["line"]) == (32, 312)
    assert learner["confirmation"]["turn"].endswith(":39"), "it grows for each model, not each step"
    assert {f["confirmation"]["verdict"] for f in (neurons, learner)} == {"confirmed"}
