"""The released packages whose bug reports started the project. `make test` installs them."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

from conftest import ROOT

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


NEURONS = """
import copy, gc, pickle, weakref, torch, snntorch
from snntorch import utils

torch.manual_seed(0)
for reset in ("subtract", "zero", "none"):
    # The default surrogate is a local function, which could never be pickled.
    neuron = snntorch.Leaky(0.9, spike_grad=torch.sigmoid, reset_mechanism=reset, init_hidden=True)
    net, x = torch.nn.Sequential(torch.nn.Linear(4, 4), neuron), torch.rand(9, 2, 4) * 3
    with torch.no_grad():
        for model in (net, net, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
            utils.reset(model)
            print([model(step).tolist() for step in x], model[1].mem.tolist(), [*model.state_dict()])
gc.disable()
dropped = weakref.ref(snntorch.Leaky(beta=0.5))
snntorch.SpikingNeuron.init()
print(dropped() is None)
"""


def test_fixed_copies_work_as_before_and_stop_growing(workspace):
    for package in ("snntorch", "spikingjelly"):
        shutil.copytree(PACKAGES / package, workspace.folder / package)
    workspace.write("neurons.py", NEURONS)
    search = shutil.copy(ROOT / "benchmarks/origins/spikingjelly_search.py", workspace.folder)

    def measured():
        command = [sys.executable, ROOT / "benchmarks/measure.py", f"{search}:40"]
        growth = workspace.run(*command, PYTHONPATH=workspace.folder).stdout
        *outputs, is_freed = workspace.run(sys.executable, "neurons.py").stdout.splitlines()
        return outputs, is_freed, int(re.search(r"(-?\d+) B after", growth)[1])

    outputs, is_freed, growth = measured()
    assert (len(outputs), is_freed, growth > 500_000) == (12, "False", True)
    files = ["snntorch/_neurons", "spikingjelly/activation_based/learning.py"]
    workspace.leaklint("--fix", "--unsafe-fixes", *files)
    fixed_outputs, is_freed, growth = measured()
    assert (fixed_outputs, is_freed, growth < 10_000) == (outputs, "True", True)
    registry = "snntorch/_neurons/neurons.py"
    assert (workspace.folder / registry).read_bytes() == (PACKAGES / registry).read_bytes()
