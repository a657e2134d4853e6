"""Verdicts, from real runs. Tests that take `device` also run on CUDA where there is a GPU."""

import re

import pytest

HEADER = """\
import torch
from torch import nn
device = {device!r}
"""
GATE = """
class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.ones(1))
        self.rule = self.subtract

    def subtract(self, x):
        return x - self.level
"""
NEURON = """
class Neuron(nn.Module):
    made = []

    def __init__(self, size=300):
        super().__init__()
        self.register_buffer("state", torch.ones(size))
        Neuron.made.append(self)
"""
DECAY = """
def train(frozen):
    layer = nn.Linear(16, 16, bias=False).to(device).requires_grad_(not frozen)
    for _ in range(3):
        layer.weight.grad = 0.1 * layer.weight
"""
DISCARD = """
import numpy
def preload(x):
    for _ in range(12):
        batch = torch.tensor(numpy.zeros(1000, dtype="float32"), device=device)
        del batch
    return x * 2
"""
CLEAR = "getattr(getattr(Neuron, 'ma' + 'de'), 'clear')()"

#: For each script: its text, and the verdict, bytes and CUDA bytes of each of its findings.
SCRIPTS = {
    "cycle": (GATE + "for _ in range(12):\n    Gate().to(device)", [("gc-delayed", 4, 512)]),
    "cycle_collected_by_the_program": (
        GATE + "import gc\nfor _ in range(12):\n    Gate().to(device)\n    gc.collect()",
        [("not-reproduced", 0, 0)],
    ),
    "registry": (
        NEURON + "for _ in range(12):\n    Neuron().to(device)",
        [("confirmed", 1200, 1536)],
    ),
    "registry_in_a_short_loop": (
        NEURON + "for _ in range(3):\n    Neuron().to(device)",
        [("confirmed", 1200, 1536)],
    ),
    "registry_emptied_unseen": (
        NEURON
        + "for _ in range(12):\n    net = [Neuron().to(device) for _ in range(12)]\n    "
        + CLEAR,
        [("not-reproduced", 0, 0)],
    ),
    "registry_trimmed_unseen": (
        f"{NEURON}for _ in range(30):\n    Neuron().to(device)\n    del vars(Neuron)['ma' + 'de'][:-8]",
        [("bounded", 0, 0)],
    ),
    "two_leaks_get_their_own_bytes": (
        GATE + NEURON + "for _ in range(12):\n    Gate().to(device), Neuron().to(device)",
        [("gc-delayed", 4, 512), ("confirmed", 1200, 1536)],
    ),
    "harmless_beside_a_leak": (
        NEURON + "for _ in range(12):\n    Neuron().to(device)\n    torch.ones(99, device=device)",
        [("confirmed", 1200, 1536), ("not-reproduced", 0, 0)],
    ),
    "gradient": (DECAY + "for _ in range(12):\n    train(False)", [("confirmed", 2056, 2560)]),
    "gradient_of_a_frozen_layer": (
        DECAY + "for _ in range(12):\n    train(True)",
        [("not-reproduced", 0, 0)],
    ),
    "discard_eager": (DISCARD + "preload(1)", [("not-reproduced", 0, 0)]),
    "discard_make_fx": (
        DISCARD
        + "from torch.fx.experimental.proxy_tensor import make_fx\nmake_fx(preload)(torch.ones(1))",
        [("confirmed", 4000, 4096)],
    ),
    "discard_jit_trace": (
        DISCARD + "torch.jit.trace(preload, torch.ones(1), check_trace=False)",
        [("confirmed", 4000, 4096)],
    ),
}


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory, device):
    from conftest import Workspace

    workspace = Workspace(tmp_path_factory.mktemp("scripts"))
    for name, (text, _) in SCRIPTS.items():
        workspace.write(f"{name}/main.py", HEADER.format(device=device) + text + "\n")
    return workspace.findings("--confirm", "--device", device)


@pytest.mark.parametrize("name", SCRIPTS)
def test_verdicts_of_scripts(verdicts, name, device):
    found = [f["confirmation"] for f in verdicts if f["path"].startswith(f"{name}/")]
    assert [c["experiment"] for c in found] == ["program"] * len(found), found
    measured = [(c["verdict"], c["bytes_per_turn"], c["cuda_bytes_per_turn"]) for c in found]
    if device == "cuda" and name.startswith(("gradient", "discard")):
        # A scalar operand and a traced constant stay on the CPU, so the allocator has less.
        assert [row[0] for row in measured] == [row[0] for row in SCRIPTS[name][1]]
    else:
        assert measured == SCRIPTS[name][1]
        assert all(c["cuda_estimated"] is (device == "cpu") for c in found)


def confirm(workspace, text, *arguments):
    workspace.write("main.py", HEADER.format(device="cpu") + text + "\n")
    findings = workspace.findings("--confirm", "--device", "cpu", *arguments)
    return findings[0]["confirmation"]


def test_cleared_findings_do_not_fail_the_run(workspace):
    workspace.write("main.py", HEADER.format(device="cpu") + DISCARD + "preload(1)\n")
    done = workspace.leaklint("--confirm")
    assert (done.returncode, "not-reproduced" in done.stdout) == (0, True)


def test_code_that_asks_for_cuda_runs_on_the_cpu(workspace):
    idioms = """
for _ in range(12):
    Gate().cuda(), Gate().to("cuda:0"), Gate().to(torch.device("cuda")), Gate().to(0)
    print(torch.ones(2, device="cuda").pin_memory().to(device="cuda"), torch.cuda.FloatTensor(2))
    torch.cuda.synchronize(), torch.cuda.empty_cache(), torch.cuda.memory_allocated()"""
    result = confirm(workspace, GATE + idioms)
    assert (result["verdict"], result["experiment"], result["device"]) == (
        "gc-delayed",
        "program",
        "cpu",
    )
    assert "run on the CPU instead" in result["notes"][0]


def test_a_library_gets_a_snippet_from_its_call_sites(workspace, device):
    library = NEURON.replace("size=300", "kind").replace("(size)", "({'wide': 500}[kind])")
    workspace.write("src/pkg/__init__.py", "")
    workspace.write(
        "src/pkg/sizes.py", "from .neurons import Neuron\ndef f():\n    return Neuron('wide')\n"
    )
    workspace.write("src/pkg/neurons.py", HEADER.format(device=device) + library)
    (finding,) = workspace.findings("--confirm", "--device", device)
    result = finding["confirmation"]
    assert (result["verdict"], result["experiment"]) == ("confirmed", "synthetic")
    assert (result["bytes_per_turn"], result["cuda_bytes_per_turn"]) == (2000, 2048)
    assert "from pkg.neurons import Neuron" in result["snippet"]
    assert "Neuron('wide')" in result["snippet"]


def test_a_script_in_another_file_is_preferred_to_a_snippet(workspace):
    workspace.write("layers.py", HEADER.format(device="cpu") + NEURON)
    result = confirm(workspace, "from layers import Neuron\nfor _ in range(12):\n    Neuron(10)")
    assert (result["script"], result["bytes_per_turn"]) == ("main.py", 40)


def test_an_autograd_function_may_be_applied_under_another_name(workspace):
    script = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x * x
        ctx.result = result
        return result
square = Square.apply
for _ in range(12):
    print(square(torch.ones(9, requires_grad=True)))"""
    assert confirm(workspace, script)["script"] == "main.py"


def test_objects_in_use_do_not_confirm_a_script(workspace):
    result = confirm(workspace, NEURON + "net = []\nfor _ in range(12):\n    net.append(Neuron())")
    assert (result["verdict"], result["experiment"]) == ("confirmed", "synthetic")
    assert "something else holds them" in result["notes"][-1]


def test_a_line_that_never_ran_is_inconclusive(workspace):
    result = confirm(workspace, "for i in range(12):\n    if i > 99:\n        torch.ones(9)")
    assert result["verdict"] == "inconclusive"
    assert "never ran" in result["reason"]


TROUBLES = {
    "while True: pass": "still running after 5 s",
    "__import__('ctypes').string_at(0)": "crashed with SIGSEGV",
    "raise SystemExit(3)": "exited",
    "__import__('os')._exit(4)": "status 4",
    "input()": "reads standard input",
    "1 / 0": "ZeroDivisionError",
}
HOG = "hog = [bytearray(b'x') * 2**27 for _ in range(12)]; __import__('time').sleep(9)"


# A slow machine takes more than five seconds to fill the memory.
@pytest.mark.parametrize(("troubles", "seconds"), [(TROUBLES, "5"), ({HOG: "1,000 MiB"}, "60")])
def test_misbehaving_code_is_inconclusive_and_the_run_goes_on(workspace, troubles, seconds):
    troubles = {**troubles, "pass": None}
    for index, trouble in enumerate(troubles):
        library = NEURON.replace("super().__init__()", f"super().__init__()\n        {trouble}")
        workspace.write(f"case{index}/layers.py", HEADER.format(device="cpu") + library)
    limits = "--time-limit", seconds, "--memory-limit", "1000", "--device", "cpu"
    findings = workspace.findings("--confirm", *limits)
    for finding, reason in zip(findings, troubles.values(), strict=True):
        result = finding["confirmation"]
        assert result["verdict"] == ("inconclusive" if reason else "confirmed")
        assert reason is None or reason in result["reason"]


def test_cuda_must_exist_to_be_asked_for(workspace):
    workspace.write("main.py", HEADER.format(device="cpu") + NEURON)
    done = workspace.leaklint("--confirm", "--device", "cuda:63")
    assert (done.returncode, "CUDA devices" in done.stderr) == (2, True)


def test_a_torch_without_a_private_attribute_gives_no_verdict(workspace):
    result = confirm(
        workspace, GATE + "torch.Tensor.untyped_storage = None\nfor _ in range(12):\n    Gate()"
    )
    assert result["verdict"] == "inconclusive"
    assert "the probe failed on torch" in result["reason"]


def test_html(workspace):
    hostile = NEURON.replace("append(self)", "append(self)  # </pre><script>alert(1)</script>")
    workspace.write(
        "main.py", HEADER.format(device="cpu") + hostile + "for _ in range(12):\n    Neuron()\n"
    )
    page = workspace.leaklint("--confirm", "--output-format", "html").stdout
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|<link|src=|url\(", page)
    assert page.count("<circle") == 12
    assert "<code>Neuron.made[3]</code>" in page
