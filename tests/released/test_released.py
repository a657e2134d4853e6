"""What version 0.1.0 promised. That release wrote the data files here: never regenerate them."""

import importlib
import json
import re
from pathlib import Path

import pytest
import yaml
from conftest import ROOT

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interfaces.json").read_text())


@pytest.fixture
def project(workspace):
    workspace.write("train.py", (HERE / "train.py.txt").read_text())
    return workspace


def field_paths(value, prefix=""):
    if isinstance(value, dict):
        inner = (field_paths(part, f"{prefix}.{key}") for key, part in value.items())
        return {f"{prefix}.{key}" for key in value}.union(*inner)
    parts = value if isinstance(value, list) else []
    return set().union(*(field_paths(part, prefix) for part in parts))


def test_flags(workspace):
    flags = re.findall(r"(?<![\w-])--?[a-z][a-z-]*", workspace.leaklint("--help").stdout)
    assert set(RELEASED["flags"]) <= set(flags)


def test_codes_and_names(workspace):
    listed = dict(
        line.split()[:2] for line in workspace.leaklint("--list-rules").stdout.splitlines()
    )
    assert RELEASED["rules"].items() <= listed.items()


def test_json_fields(project):
    report = json.loads(project.leaklint("--confirm", "--output-format", "json").stdout)
    assert set(RELEASED["json_fields"]) <= field_paths(report)


def test_exit_statuses(project):
    runs = (["--ignore", "ALL"], [], ["absent.py"])
    assert [project.leaklint(*arguments).returncode for arguments in runs] == [0, 1, 2]


def test_settings(workspace):
    workspace.write("leaklint.toml", "zzz = 1\n")
    assert set(RELEASED["settings"]) <= set(re.findall(r"[a-z-]+", workspace.leaklint().stderr))


def test_hooks_and_the_action():
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert set(RELEASED["hooks"]) <= {hook["id"] for hook in hooks}
    inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    assert set(RELEASED["action_inputs"]) <= set(inputs)


@pytest.mark.parametrize("module", RELEASED["names"])
def test_python_names(module):
    assert all(hasattr(importlib.import_module(module), name) for name in RELEASED["names"][module])


def test_the_example_rule(project):
    project.write("site/example_rule.py", (HERE / "example_rule.py.txt").read_text())
    project.write("site/example-1.dist-info/METADATA", "Name: example\nVersion: 1\n")
    project.write(
        "site/example-1.dist-info/entry_points.txt", "[leaklint.rules]\nx = example_rule\n"
    )
    (finding,) = project.findings(
        "--select", "LK901", "train.py", PYTHONPATH=project.folder / "site"
    )
    assert finding["message"] == "`outputs` keeps a tensor from every turn"


def test_a_baseline_still_matches_its_findings(project):
    assert len(project.findings()) == 3
    project.write("leaklint-baseline.txt", (HERE / "baseline.txt").read_text())
    assert project.findings() == []
