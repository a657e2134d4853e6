"""The released packages whose bug reports started the project. `make test` installs them."""

import sysconfig
from pathlib import Path

PACKAGES = Path(sysconfig.get_path("purelib"))


def at(findings, path, line):
    (found,) = [f for f in findings if f["path"].endswith(path) and f["line"] == line]
    return found


def test_snntorch(workspace, device):
    findings = workspace.findings("--confirm", "--device", device, PACKAGES / "snntorch")

    registry = at(findings, "_neurons/neurons.py", 47)
    assert registry["code"] == "LK101"
    assert "SpikingNeuron.init()" in registry["help"]
    assert "SpikingNeuron()" in registry["confirmation"]["snippet"]
    assert registry["confirmation"]["verdict"] == "confirmed"
    assert registry["confirmation"]["cuda_bytes_per_turn"] == 1536

    cycle = at(findings, "_neurons/leaky.py", 176)
    assert cycle["code"] == "LK201"
    assert cycle["confirmation"]["verdict"] == "gc-delayed"
    assert cycle["confirmation"]["cuda_bytes_per_turn"] == 2048
    assert cycle["confirmation"]["cuda_estimated"] is (device == "cpu")


def test_spikingjelly(workspace):
    finding = at(workspace.findings(PACKAGES / "spikingjelly"), "activation_based/learning.py", 312)
    assert finding["code"] == "LK301"
    assert 314 in [place["line"] for place in finding["related"]]
