import json
from pathlib import Path

import pytest
from conftest import REGISTRY, ROOT

from leaklint import check
from leaklint.checking.engine import Checker
from leaklint.checking.settings import Selection, SettingsFinder
from leaklint.program.program import Program
from leaklint.source.notebook import read_notebook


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
    ],
)
def test_a_broken_notebook_gets_one_line(workspace, content, cause):
    workspace.write("a.ipynb", content)
    done = workspace.leaklint()
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "a.ipynb" in line, cause in line) == (2, True, True)


@pytest.mark.parametrize(
    "cell",
    [
        "cd ..",
        'cd "My Drive"',
        "cp a.txt b.txt\nrm -rf data",
        "matplotlib inline",
        "#@title Download\n%%bash\nunzip a.zip",
        "%%time\n%%capture\n%%bash\nunzip a.zip",
        "rate = 0.1  #@param {type: 'number'}",
        "%md\nSome *notes* here",
        "%sql\nSELECT * FROM runs",
        " !pip install x\nimport os",
        "%%time\n    import os",
        "type Pair[T = int] = tuple[T, T]",
    ],
)
def test_cells_that_are_understood(tmp_path, cell):
    (tmp_path / "a.ipynb").write_text(notebook(cell, REGISTRY))
    report = check([tmp_path], isolated=True)
    assert (len(report.findings), report.errors, report.skipped_cells) == (1, [], [])


def test_variables_named_like_magics_are_kept():
    code = "history = []\nrun = 2\nrun -= 1\nenv /= 2\nhistory\nls if run else cd"
    text = read_notebook(Path("a.ipynb"), notebook(f"%python\n{code}\npwd")).text
    assert text == f"'<cell>'\npass\n{code}\npass\n"


@pytest.mark.parametrize("cell", ["def f(:", "x = (1,", 'x = """', "if x:", "x = 1 + \\", "\0"])
def test_a_broken_cell_does_not_take_the_next_with_it(tmp_path, cell):
    (tmp_path / "a.ipynb").write_text(notebook(cell, REGISTRY))
    report = check([tmp_path], isolated=True)
    assert ([f.cell for f in report.findings], report.errors) == ([2], [])
    assert [skipped.cell for skipped in report.skipped_cells] == [1]


def test_a_skipped_cell_is_told_of_in_every_format(workspace):
    workspace.write("a.ipynb", notebook("x = 1", "\nmodel."))
    told = "cell 2 was not checked: line 2: syntax error: invalid syntax"
    done = workspace.leaklint()
    assert (done.returncode, f"a.ipynb: {told}" in done.stderr) == (0, True)
    assert done.stdout == "No findings in 1 file. 1 cell could not be checked.\n"
    for kind in ("github", "sarif", "html"):  # these come from the cache
        assert told in workspace.leaklint("--output-format", kind).stdout
    assert json.loads(workspace.leaklint("--output-format", "json").stdout)["skipped_cells"] == [
        {"path": "a.ipynb", "cell": 2, "line": 2, "message": "syntax error: invalid syntax"}
    ]


def test_a_skipped_cell_is_told_of_by_a_worker(workspace):
    for name in "ab":
        workspace.write(f"{name}.ipynb", notebook("model.", "MD " + "x" * 500_000))
    assert "2 cells could not be checked" in workspace.leaklint("--jobs", "2").stdout


SUM = """model, total = nn.Linear(2, 2), 0
for _ in range(12):
    loss = model(torch.ones(2)).sum()
    loss.backward()
    total += loss
print(float(total))"""


def test_fixing_and_confirming_beside_a_skipped_cell(workspace):
    before = notebook("pwd", "cd ..", IMPORTS, "model.", SUM)
    workspace.write("a.ipynb", before)
    done = workspace.leaklint("--fix", "--confirm", "--device", "cpu", "--output-format", "json")
    report = json.loads(done.stdout)
    assert [fixed["confirmation"]["verdict"] for fixed in report["fixed"]] == ["confirmed"]
    assert len(report["skipped_cells"]) == 1
    after = (workspace.folder / "a.ipynb").read_text()
    assert after == before.replace("total += loss", "total += loss.detach()")


def test_a_fix_is_unsafe_if_a_skipped_cell_may_need_the_value(workspace):
    workspace.write("a.ipynb", notebook(IMPORTS, SUM, "total.backward("))
    (finding,) = workspace.findings()
    assert "cell 3 was skipped" in finding["fix"]["caveat"]


def test_an_edit_that_breaks_a_cell_is_an_error(tmp_path):
    (path := tmp_path / "a.ipynb").write_text(notebook("model.", "x = 1"))
    checker = Checker(Program(), SettingsFinder(Selection(), isolated=True), None)
    assert checker.check_paths([path]).errors == []
    (error,) = checker.check_again([path], {path: notebook("model.", "x =").encode()}).errors
    assert error.cause.startswith("cell 2, line 1")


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
