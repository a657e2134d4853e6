"""The experiments of the rules about what libraries and the interpreter keep."""

import pytest
from conftest import Workspace

HEADER = """\
import atexit, torch, weakref
from torch import nn
model = nn.Linear(8, 8)
x = torch.ones(4, 8)
"""
LOOP = "for step in range(14):\n"

#: For each script: its text, then its finding's code and verdict.
SCRIPTS = {
    "retry": (
        "def attempt(size):\n    wide = torch.ones(64)\n    if size:\n"
        "        raise torch.cuda.OutOfMemoryError(len(wide))\n"
        "def shrink(size):\n    try:\n        attempt(size)\n"
        "    except torch.cuda.OutOfMemoryError:\n        shrink(size - 1)\nshrink(14)",
        "LK112 confirmed",
    ),
    "finalizers": (
        f"{LOOP}    weakref.finalize(model, id, torch.ones(64))",
        "LK113 confirmed",
    ),
    "optimizer": (
        f"optimizer = torch.optim.Adam(model.parameters())\n{LOOP}"
        "    points = nn.Parameter(torch.ones(64))\n"
        "    optimizer.param_groups[0]['params'] = [points]\n"
        "    points.sum().backward()\n    optimizer.step()",
        "LK306 confirmed",
    ),
    "sweep": (
        f"tried = []\n{LOOP}    net = nn.Linear(8, 8)\n    net(x).sum().backward()\n"
        "    tried.append((step, net))",
        "LK115 confirmed",
    ),
    "items": (
        "class Item:\n    def load(self):\n        self.pixels = torch.ones(64)\n"
        "class Album:\n    def __init__(self):\n        self.items = [Item() for _ in range(14)]\n"
        "    def scan(self):\n        for item in self.items:\n            item.load()\n"
        "            item.pixels.sum().item()\nAlbum().scan()",
        "LK114 confirmed",
    ),
    "write": (
        f"{LOOP}    y = model(x)\n    y /= y.norm(dim=-1, keepdim=True)",
        "LK206 confirmed",
    ),
    "write_in_a_frozen_model": (
        f"exec('model.requires' + '_grad_(False)')\n{LOOP}    y = model(x)\n    y[:, 1:] *= y[:, :1]",
        "LK206 not-reproduced",
    ),
    "class": (
        "def masked(y):\n    mask = torch.rand(4, 8)\n    class Gate(torch.autograd.Function):\n"
        "        @staticmethod\n        def forward(ctx, value):\n            return value * mask\n"
        f"    return Gate.apply(y)\n{LOOP}    masked(x)",
        "LK207 gc-delayed",
    ),
    "weak_key": (
        "table = weakref.WeakKeyDictionary()\n"
        f"{LOOP}    net = nn.Linear(8, 8)\n    table[net] = net.forward",
        "LK208 confirmed",
    ),
}


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("rules"))
    for name, (text, _) in SCRIPTS.items():
        workspace.write(f"{name}/main.py", HEADER + text + "\n")
    return workspace.findings("--confirm", "--device", "cpu")


@pytest.mark.parametrize("name", SCRIPTS)
def test_verdict(findings, name):
    found = [finding for finding in findings if finding["path"].startswith(f"{name}/")]
    verdicts = " ".join(f"{f['code']} {f['confirmation']['verdict']}" for f in found)
    assert verdicts == SCRIPTS[name][1], found
