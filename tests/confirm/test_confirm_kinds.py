"""Every rule's experiment, and the shapes of growth that are easy to misjudge."""

import os
import subprocess
import sys

import pytest
from conftest import Workspace

HEADER = """\
import atexit, functools, itertools, torch
from torch import nn
device = {device!r}
model = nn.Linear(8, 8).to(device)
x = torch.ones(4, 8, device=device)
"""
LOOP = "for step in range(14):\n"

#: For each script: its text, then its findings' codes and verdicts.
SCRIPTS = {
    "growing_list": (
        "seen = []\nmodel.register_forward_hook(lambda m, i, out: seen.append(out.detach()))\n"
        f"{LOOP}    model(x)",
        "LK102 confirmed",
    ),
    "cache": (
        "class Net(nn.Linear):\n    @functools.cache\n    def size(self):\n        return 1\n"
        f"{LOOP}    Net(8, 8).to(device).size()",
        "LK103 confirmed",
    ),
    "cache_that_fills": (
        "class Net(nn.Linear):\n    @functools.lru_cache(5)\n    def size(self):\n        return 1\n"
        f"{LOOP}    Net(8, 8).to(device).size()",
        "LK103 bounded",
    ),
    "exit_handler": (
        "class Net(nn.Linear):\n    def __init__(self):\n        super().__init__(8, 8)\n"
        f"        atexit.register(self.eval)\n{LOOP}    Net().to(device)",
        "LK104 confirmed",
    ),
    "hooks_that_hold_no_tensor": (
        f"{LOOP}    model.register_forward_hook(print)",
        "LK105 confirmed",
    ),
    "exceptions": (
        "def fail():\n    wide = model(x)\n    raise ValueError\nerrors = []\n"
        f"{LOOP}    try:\n        fail()\n    except ValueError as error:\n        errors.append(error)",
        "LK106 confirmed",
    ),
    "cycle_of_a_long_loader": (
        f"batches = itertools.cycle(torch.utils.data.DataLoader(torch.ones(99, 8)))\n{LOOP}    next(batches)",
        "LK107 confirmed",
    ),
    "cycle_of_a_short_loader": (
        f"batches = itertools.cycle(torch.utils.data.DataLoader(torch.ones(6, 8)))\n{LOOP}    next(batches)",
        "LK107 bounded",
    ),
    "views": (f"rows = []\n{LOOP}    rows.append(model(x).detach()[:, 0])", "LK108 confirmed"),
    "models_in_a_global": (
        f"KEPT = []\ndef keep(net):\n    KEPT.append(net)\n{LOOP}    keep(nn.Linear(8, 8).to(device))",
        "LK109 confirmed",
    ),
    "patched_forward": (
        "def patch(net):\n    plain = net.forward\n    net.forward = lambda x: plain(x)\n"
        f"{LOOP}    patch(nn.Linear(8, 8).to(device))",
        "LK202 gc-delayed",
    ),
    "output_on_context": (
        "class Exp(torch.autograd.Function):\n    @staticmethod\n    def forward(ctx, x):\n"
        f"        y = x.exp()\n        ctx.y = y\n        return y\n{LOOP}    Exp.apply(model(x))",
        "LK203 gc-delayed",
    ),
    "tensor_hook": (
        "def run():\n    y = model(x)\n    y.register_hook(lambda g: g * y)\n    "
        f"y.sum().backward()\n{LOOP}    run()",
        "LK204 confirmed",
    ),
    "pack_hook": (
        f"{LOOP}    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):\n"
        "        print(model(x).exp())",
        "LK205 confirmed",
    ),
    "sum_of_nodes_alone": (
        f"total = 0\n{LOOP}    loss = model(x).sum()\n    loss.backward()\n    total += loss",
        "LK302 confirmed",
    ),
    "every_tenth_step": (
        "kept = []\nfor step in range(45):\n    y = model(x)\n    if step % 10 == 0:\n        kept.append(y)",
        "LK303 confirmed",
    ),
    "queue_that_fills": (
        "kept = []\nfor step in range(60):\n    kept.append(model(x))\n    del globals()['ke' + 'pt'][:-30]",
        "LK303 bounded",
    ),
    "list_without_graphs": (
        f"getattr(torch, 'set_grad_' + 'enabled')(False)\nkept = []\n{LOOP}    kept.append(model(x))",
        "LK303 not-reproduced",
    ),
    "comprehension": ("print([model(x) for _ in range(14)])", "LK303 confirmed"),
    "carried": (f"{LOOP}    x = model(x)", "LK304 confirmed"),
    "second_order": (
        f"{LOOP}    nn.Linear(8, 8).to(device)(x).square().sum().backward(create_graph=True)",
        "LK305 confirmed",
    ),
    "argparse": (
        "import argparse\nparser = argparse.ArgumentParser()\n"
        "parser.add_argument('--steps', type=int, required=True)\n"
        "for step in range(parser.parse_args().steps):\n    x = model(x)",
        "LK304 confirmed",
    ),
    "out_of_memory": (
        f"kept = []\n{LOOP}    kept.append(model(x))\n    if step == 5:\n"
        "        raise torch.cuda.OutOfMemoryError('CUDA out of memory')",
        "LK303 confirmed",
    ),
    "two_leaks_in_one_loop": (
        f"a, b = [], []\n{LOOP}    a.append(model(x))\n    b.append(model(torch.ones(40, 8, device=device)))",
        "LK303 confirmed LK303 confirmed",
    ),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory, device):
    workspace = Workspace(tmp_path_factory.mktemp("kinds"))
    for name, (text, _) in SCRIPTS.items():
        workspace.write(f"{name}/main.py", HEADER.format(device=device) + text + "\n")
    repros = tmp_path_factory.mktemp("repros")
    findings = workspace.findings("--confirm", "--device", device, "--emit-repro", repros)
    return {
        name: [f for f in findings if f["path"].startswith(f"{name}/")] for name in SCRIPTS
    }, repros


def hides_packed_tensors():
    """As an old torch does, which `make test-probe` may be given."""
    asking = "import torch; torch._C._autograd.SavedTensor.data"
    python = os.environ.get("LEAKLINT_TEST_PYTHON")
    return python and subprocess.run([python, "-c", asking], capture_output=True).returncode


@pytest.mark.parametrize("name", SCRIPTS)
def test_verdict(run, name):
    found = run[0][name]
    results = [finding["confirmation"] for finding in found]
    if name == "pack_hook" and hides_packed_tensors():
        assert [result["verdict"] for result in results] == ["inconclusive"]
        return
    assert (
        " ".join(f"{f['code']} {f['confirmation']['verdict']}" for f in found) == SCRIPTS[name][1]
    ), results
    for result in results:
        assert result["experiment"] == "program"
        assert bool(result["chain"]) is (result["verdict"] in ("confirmed", "gc-delayed"))


def result_of(run, name, index=0):
    return run[0][name][index]["confirmation"]


def test_each_leak_gets_its_own_bytes(run):
    small, large = (result_of(run, "two_leaks_in_one_loop", index) for index in (0, 1))
    assert (small["bytes_per_turn"], large["bytes_per_turn"]) == (4 * 8 * 4, 2 * 40 * 8 * 4)


def test_a_leak_of_nodes_alone(run):
    result = result_of(run, "sum_of_nodes_alone")
    assert (result["bytes_per_turn"], result["nodes_per_turn"]) == (0, 4)


def test_a_full_queue_gives_its_level(run):
    assert result_of(run, "queue_that_fills")["level_bytes"] >= 30 * 128


def test_chains_use_the_users_names(run):
    assert result_of(run, "two_leaks_in_one_loop")["chain"][:2] == ["a[3]", "Tensor(4, 8)"]
    first, *_, last = result_of(run, "second_order")["chain"]
    assert (first.endswith(".grad"), last.startswith("the same Parameter")) == (True, True)
    assert "captures plain" in result_of(run, "patched_forward")["chain"]


def test_the_control_frees_what_was_attributed(run, device):
    notes = result_of(run, "two_leaks_in_one_loop")["notes"]
    if device == "cpu" and sys.platform == "linux" and "SIMULATED_SPAWN" not in os.environ:
        assert notes == [
            "control: cutting this reference in a copy of the run freed 512 B and 8 graph nodes"
        ]
    else:
        assert notes == []


def test_turns_until_full(run, device):
    assert (result_of(run, "views")["turns_until_full"] is not None) is (device == "cuda")


def test_a_repro_script_shows_the_growth_by_itself(run):
    (script,) = run[1].glob("repro_LK108_*.py")
    assert "import leaklint" not in script.read_text()
    lines = subprocess.run(
        [sys.executable, script], capture_output=True, text=True
    ).stdout.splitlines()
    sizes = [int(line.split()[2].replace(",", "")) for line in lines]
    assert sizes[10] - sizes[5] == 5 * 128
