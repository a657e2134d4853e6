"""`%leaks` and `%%leaks`, in a real kernel."""

import re
import sys

import pytest
from jupyter_client.manager import KernelManager

MODEL = "nn.Sequential(nn.Linear(1000, 1000))"  # 4 MB


class Kernel:
    def __init__(self, client):
        self._client = client

    def run(self, code, may_fail=False):
        """What it displays, by its type."""
        shown = {}

        def note(message):
            shown.update(message["content"].get("data", {}))
            shown["stream"] = shown.get("stream", "") + message["content"].get("text", "")

        reply = self._client.execute_interactive(code, output_hook=note, timeout=120)
        assert may_fail or reply["content"]["status"] == "ok", reply["content"]
        return shown

    def leaks(self):
        return self.run("%leaks")["text/plain"]


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(transport="ipc", ip=str(folder / "s"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=str(folder))
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(60)
        yield Kernel(client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(started):
    started.run("%reset -f")
    started.run("%load_ext leaklint\nimport gc, torch\nfrom torch import nn\ngc.collect();")
    return started


def test_it_shows_a_table_and_text_largest_first(kernel):
    kernel.run("small = torch.ones(10_000)\nlogs = {'maps': [torch.ones(250_000) for _ in 'abcd']}")
    shown = kernel.run("%leaks")
    assert "<table>" in shown["text/html"] and "logs[&#x27;maps&#x27;]" in shown["text/html"]
    text = shown["text/plain"]
    assert text.index("3.8 MiB  logs['maps']") < text.index("small")
    assert "`logs['maps'].clear()`" in text and "`del small`" in text


def test_its_advice_frees_an_old_result(kernel):
    kernel.run("torch.ones(2_000_000)")
    text = kernel.leaks()
    assert "7.6 MiB  Out[" in text
    kernel.run(re.search(r"`(%xdel _\d+)`", text)[1])
    assert "7.6 MiB" not in kernel.leaks()


def test_a_variable_that_a_result_also_holds(kernel):
    kernel.run("x = torch.ones(2_000_000)\nx")
    assert "`%xdel x`" in kernel.leaks()
    kernel.run("%xdel x")
    assert "7.6 MiB" not in kernel.leaks()


def test_its_advice_frees_the_last_traceback(kernel):
    kernel.run(
        "def f():\n    big = torch.ones(2_000_000)\n    raise ValueError\nf()", may_fail=True
    )
    assert "MiB  the last traceback" in (text := kernel.leaks()) and "its variable big" in text
    kernel.run("1/0", may_fail=True)
    kernel.run("gc.collect();")
    assert "MiB" not in kernel.leaks()


def test_old_models_that_an_optimizer_or_a_hook_keeps(kernel):
    kernel.run(f"net = {MODEL}\nopt = torch.optim.SGD(net.parameters(), lr=1)")
    assert "no variable has" not in kernel.leaks()
    kernel.run(
        f"net = {MODEL}\nprobe = nn.ReLU()\nprobe.register_forward_hook(lambda *_, m=net: None);"
    )
    kernel.run("del net")
    text = kernel.leaks()
    assert "parameters of a model that no variable has: `del opt`" in text
    assert "`probe._forward_hooks.clear()`" in text


def test_snntorchs_registry_after_a_cell_has_run_three_times(kernel):
    for _ in range(3):
        kernel.run("import snntorch\nlif = snntorch.Leaky(beta=0.9)\nlif(torch.ones(500, 500));")
    assert "`SpikingNeuron.instances.clear()`" in kernel.leaks()
    kernel.run("snntorch.SpikingNeuron.instances.clear()")


def test_what_each_run_of_a_cell_leaves(kernel):
    kernel.run("kept = []")
    cell = f"%%leaks\nnet = {MODEL}\nout = torch.ones(250_000)\nkept.append(out)"
    text = kernel.run(cell)["text/plain"]
    assert "KiB  kept" in text and ", line 3" in text and "net" not in text
    assert kernel.run("len(kept), __import__('sys').gettrace()")["text/plain"] == "(4, None)"
    assert "Nothing piled up in 3 runs" in kernel.run(f"%%leaks 3\nnet = {MODEL}")["text/plain"]


@pytest.mark.parametrize(
    ("cell", "complaint"), [("%%leaks 1\npass", "from 3 up"), ("%%leaks\n1/0", "the cell failed")]
)
def test_what_cannot_be_measured_is_said(kernel, cell, complaint):
    assert complaint in kernel.run(cell, may_fail=True)["stream"]
