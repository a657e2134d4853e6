import json

import pytest
from conftest import REGISTRY, ROOT

from leaklint import check


def notebook(*cells, language="python", newline="\n"):
    def cell(source):
        if source.startswith("MD "):
            return {"cell_type": "markdown", "metadata": {}, "source": source}
        lines = source.replace("\n", newline).splitlines(keepends=True)
        return {"cell_type": "code", "metadata": {}, "source": lines, "outputs": []}

    metadata = {"kernelspec": {"language": language}}
    return json.dumps(
        {"nbformat": 4, "metadata": metadata, "cells": list(map(cell, cells))}, indent=1
    )


def places(findings):
    return [(f["code"], f["cell"], f["line"], f["column"]) for f in findings]


IMPORTS = "import torch\nfrom torch import nn"


def test_reports_by_cell_and_line(workspace):
    workspace.write("a.ipynb", notebook("MD # Title", "import os", "\n" + REGISTRY))
    (finding,) = workspace.findings()
    assert places([finding]) == [("LK101", 3, 6, 9)]
    assert (finding["related"][0]["cell"], finding["related"][0]["line"]) == (3, 3)
    assert "--> a.ipynb:cell 3:6:9" in workspace.leaklint().stdout
    assert "instances.append(self)</mark>" in workspace.leaklint("--output-format", "html").stdout


def test_magics_escapes_and_await(workspace):
    cells = [
        "%matplotlib inline\n!pip install x \\\n   y\npip install z\nfiles = !ls\nnn.Linear?\n?len",
        "%%bash\nfor f in *; do echo; done",
        'text = """\n%not a magic\n"""\nrest = (7\n% 2)\nif rest:\n    !echo odd',
        f"%%capture\n{IMPORTS}\nawait something()",
        "%%time\ntorch.ones(99)\nprint()",
        "%time torch.ones(99)\ntorch.ones(99)\ntorch.ones(99)",
    ]
    workspace.write("a.ipynb", notebook(*cells))
    assert places(workspace.findings()) == [("LK401", 6, 2, 1)]


def test_saved_on_windows(workspace):
    text = notebook("import os", REGISTRY, newline="\r\n").replace("\n", "\r\n")
    workspace.write("A.IPYNB", text.encode("utf-8-sig"))
    assert places(workspace.findings()) == [("LK101", 2, 5, 9)]


def test_other_languages_are_skipped_and_outputs_do_not_count(workspace):
    workspace.write("r.ipynb", notebook("x <- c(1, 2", language="R"))
    workspace.write(
        "big.ipynb",
        notebook(REGISTRY).replace('"outputs": []', f'"outputs": ["{"x" * 9_000_000}"]'),
    )
    assert places(workspace.findings()) == [("LK101", 1, 5, 9)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "is not a valid notebook"),
        ("[]", "no list of cells"),
        (notebook("x = 1", "\ndef f(:"), "cell 2, line 2"),
    ],
)
def test_a_broken_notebook_gets_one_line(workspace, content, cause):
    workspace.write("a.ipynb", content)
    done = workspace.leaklint()
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "a.ipynb" in line, cause in line) == (2, True, True)


def test_a_cell_is_run_again(workspace):
    hook = "model.register_forward_hook(lambda module, inputs, output: None)"
    built = "model = nn.Linear(2, 2)"
    workspace.write(
        "neuron.ipynb", notebook("import snntorch as snn", "neuron = snn.Leaky(beta=0.5)")
    )
    workspace.write("hook.ipynb", notebook(IMPORTS, built, hook))
    workspace.write("same_cell.ipynb", notebook(IMPORTS, f"{built}\n{hook}"))
    workspace.write(
        "sum.ipynb", notebook(IMPORTS, f"{built}\ntotal = 0", "total += model(torch.ones(2))")
    )
    findings = workspace.findings("--confirm", "--device", "cpu")
    assert [(f["path"], f["code"], f["cell"], f["confirmation"]["verdict"]) for f in findings] == [
        ("hook.ipynb", "LK105", 3, "confirmed"),
        ("neuron.ipynb", "LK110", 2, "confirmed"),
    ]
    assert findings[1]["confirmation"]["turn"] == "cell 2, run again"
    assert findings[1]["confirmation"]["cuda_bytes_per_turn"] == 2048


def test_confirming_a_notebook(workspace):
    loop = "x = torch.ones(2)\nfor _ in range(12):\n    x = model(x)"
    setup = f"%matplotlib inline\n{IMPORTS}\nimport asyncio\nawait asyncio.sleep(0)\ndisplay(1)"
    workspace.write("loop.ipynb", notebook(setup, "model = nn.Linear(2, 2)", loop))
    workspace.write("own.ipynb", notebook(REGISTRY, "neuron = Neuron()"))
    results = [f["confirmation"] for f in workspace.findings("--confirm", "--device", "cpu")]
    assert [(r["verdict"], r["turn"]) for r in results] == [
        ("confirmed", "the loop at cell 3:2"),
        ("confirmed", "cell 2, run again"),
    ]


def as_cells(script):
    """Split where a script has two blank lines, as people do around definitions."""
    return notebook(*script.read_text().split("\n\n\n"))


def codes(path):
    report = check([path], isolated=True)
    assert report.errors == []
    return sorted(finding.code for finding in report.findings)


def test_the_benchmark_as_notebooks(tmp_path):
    leaky = sorted(ROOT.glob("benchmarks/programs/*/leaky.py"))
    harmless = sorted(ROOT.glob("benchmarks/lookalikes/*.py"))
    for index, script in enumerate([*leaky, *harmless]):
        (folder := tmp_path / str(index)).mkdir()
        (folder / "main.ipynb").write_text(as_cells(script))
        found = codes(folder)
        (folder / "main.ipynb").unlink()
        (folder / "main.py").write_text(script.read_text())
        assert found == codes(folder), script
        assert bool(found) is (script in leaky), script
