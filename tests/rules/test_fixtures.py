"""Each rule against fixtures/CODE: a comment `# CODE` marks every line that must be reported.

`# possible CODE` marks the possible findings. Those of other rules are not looked at.
"""

import os
import re
import shutil
from runpy import run_path

import pytest
from conftest import ROOT

from leaklint import check
from leaklint.analysis.core.queries import session
from leaklint.catalogue import all_rules
from leaklint.cli.main import main
from leaklint.program.program import Program

CASES = sorted(path for path in ROOT.glob("fixtures/LK*/*") if path.suffix != ".diff")


@pytest.mark.parametrize("case", CASES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_reports_exactly_the_marked_lines(case, tmp_path):
    code = case.parent.name
    # Copied, so that one fixture is not part of another's project.
    if case.is_dir():
        shutil.copytree(case, tmp_path, dirs_exist_ok=True)
    else:
        shutil.copy(case, tmp_path)
    marked = {
        (path.name, number, code)
        for path in tmp_path.rglob("*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if line.endswith(f"# {code}")
    }
    report = check([tmp_path], select=None if case.stem == "harmless" else [code], isolated=True)
    assert report.errors == []
    assert sorted((f.path.name, f.line, f.code) for f in report.findings) == sorted(marked)

    possible = {
        (path.name, number)
        for path in tmp_path.rglob("*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if line.endswith(f"# possible {code}")
    }
    wider = check([tmp_path], select=[code], isolated=True, possible=True).findings
    assert {(f.path.name, f.line) for f in wider if f.missing_link} == possible
    assert [f for f in wider if not f.missing_link] == report.findings

    alone = [
        f for path in sorted(tmp_path.rglob("*.py")) for f in check([path], select=[code]).findings
    ]
    assert alone == report.findings, "findings depend on which other files were named"


@pytest.mark.parametrize("rule", all_rules(), ids=lambda rule: rule.code)
def test_every_rule_has_fixtures_and_true_examples(rule, tmp_path):
    assert {"reported.py", "harmless.py"} <= {p.name for p in CASES if p.parent.name == rule.code}
    headings = re.findall(r"^## (.+)", rule.documentation, re.MULTILINE)
    has_fix = (ROOT / "fixtures" / rule.code / "fixes.py").exists()
    assert headings == [
        "Why it leaks",
        "Example",
        "Use instead",
        *["Fix"] * has_fix,
        "Known limits",
    ]

    imports = "import atexit, functools, itertools, torch, weakref\nfrom torch import nn\n"
    imports += "import jax, keras, nengo, tensorflow as tf, matplotlib.pyplot as plt\n"
    leaky, repaired = re.findall(r"```python\n(.*?)```", rule.documentation, re.DOTALL)[-2:]
    for text, expected in ((leaky, [rule.code]), (repaired, [])):
        (tmp_path / "example.py").write_text(imports + text)
        assert [finding.code for finding in check([tmp_path]).findings] == expected


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if c.stem.startswith("fixes")],
    ids=lambda c: f"{c.parent.name}/{c.stem}",
)
def test_fixes(case, workspace, monkeypatch, capfdbinary):
    """`# safe` and `# unsafe` mark the findings that have a fix. `fixes.diff` is the result."""
    source = workspace.write("fixes.py", case.read_bytes())
    lines = source.read_text().splitlines()
    for finding in check([source], select=[case.parent.name], isolated=True).findings:
        marked = re.search(r"# (safe|unsafe) ", lines[finding.line - 1])
        offered = finding.fix and ("safe" if finding.fix.is_safe else "unsafe")
        assert offered == (marked and marked[1]), f"line {finding.line}"

    monkeypatch.chdir(workspace.folder)
    flags = ["--isolated", "--unsafe-fixes", "--select", case.parent.name]
    main([*flags, "--diff"])
    diff, report = capfdbinary.readouterr()
    if os.environ.get("LEAKLINT_UPDATE_FIXTURES"):
        case.with_suffix(".diff").write_bytes(diff)
    assert diff == case.with_suffix(".diff").read_bytes()
    assert b"not fixed" not in report
    main([*flags, "--fix"])
    left = check([source], select=[case.parent.name], isolated=True).findings
    assert [finding.line for finding in left if finding.fix] == []


def test_the_rules_page_is_current():
    page = run_path(str(ROOT / "docs" / "make_rules_page.py"))["page"]()
    assert (ROOT / "docs" / "rules.md").read_text() == page, "run `make docs`"


def test_the_rule_in_the_guide_works(tmp_path):
    (code,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/adding-a-rule.md").read_text(), re.DOTALL
    )
    exec(code, names := {})
    (tmp_path / "a.py").write_text(
        "import torch\nkept = []\nfor n in range(9):\n    kept.append(torch.ones(n))\n"
    )
    program = Program()
    module = program.load(tmp_path / "a.py")
    with session(program, module):
        assert [leak.message for leak in names["kept_tensor"].check(module)] == [
            "`kept` keeps a tensor from every iteration"
        ]
