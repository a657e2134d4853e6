"""`--since`, on real git repositories. The command runs in this process, which is faster."""

import json
import os
import shlex
from textwrap import indent

import pytest
import yaml
from conftest import COMMIT, REGISTRY, ROOT, succeed

from leaklint.cli.main import main

CLEARS = (
    "from net import Neuron\n\nfor _ in range(9):\n    Neuron()\n    Neuron.instances.clear()\n"
)
NEVER_CLEARS = CLEARS.replace("    Neuron.instances.clear()\n", "")
SUMS = """\
import torch

def train(batches):
    net = torch.nn.Linear(64, 64)
    total = other = 0
    for batch in batches:
        loss = net(batch).sum()
        loss.backward()
        total += loss
    print(float(total), float(other))
"""
POSSIBLE = SUMS.replace("torch.nn.Linear", "eval('torch.nn.Linear')").replace("backward", "dim")


@pytest.fixture
def git(workspace):
    def run(*arguments):
        configuration = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        succeed(done := workspace.run("git", *arguments, **configuration))
        return done.stdout.strip()

    run("init", "-q", "-b", "main")
    return run


@pytest.fixture
def commit(workspace, git):
    def run(files, folder="."):
        for name, text in files.items():
            workspace.write(f"{folder}/{name}", text)
        git("-C", folder, "add", ".")
        git("-C", folder, *COMMIT[1:])

    return run


@pytest.fixture
def leaklint(workspace, monkeypatch, capfd):
    """Gives the command's status, standard output and standard error."""
    monkeypatch.chdir(workspace.folder)
    for name in [name for name in os.environ if name.startswith(("GIT_", "VIRTUAL_ENV"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return lambda *arguments: (main(arguments), *capfd.readouterr())


@pytest.fixture
def new(leaklint):
    """Gives the places of the findings that are new since a revision."""

    def run(*arguments, since="HEAD"):
        status, output, errors = leaklint("--output-format=json", "--since", since, *arguments)
        assert status in (0, 1), errors
        return [f"{found['path']}:{found['line']}" for found in json.loads(output)["findings"]]

    return run


def notebook(*cells):
    code = [{"cell_type": "code", "source": cell, "metadata": {}, "outputs": []} for cell in cells]
    return json.dumps({"cells": code, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


def test_the_summary_counts_old_findings(commit, git, leaklint):
    commit({"net.py": REGISTRY})
    head = git("rev-parse", "HEAD")
    summary = f"No new findings in 1 file. 1 already in commit {head[:7]}.\n"
    assert leaklint("--since", "HEAD") == (0, summary, "")
    report = json.loads(leaklint("--since", "HEAD", "--output-format=json")[1])
    assert report["since"] == {"commit": head, "preexisting": 1}


def test_an_edit_gives_a_finding_in_another_file(workspace, commit, new):
    commit({"net.py": REGISTRY, "train.py": CLEARS})
    workspace.write("train.py", NEVER_CLEARS)
    assert new() == ["net.py:5"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("net.py", "\n# Moved down.\n" + REGISTRY.replace("(self)\n", "(\n  self,\n)\n")),
        ("models/cell.py", REGISTRY),
        ("net.py", REGISTRY.replace("instances", "everyone").replace("Neuron", "Cell")),
        ("cell.py", REGISTRY.replace("Neuron", "Cell")),
    ],
    ids=["formatted", "moved", "renamed", "moved and renamed"],
)
def test_refactored_code_is_not_new(workspace, commit, leaklint, name, text):
    commit({"net.py": REGISTRY})
    (workspace.folder / "net.py").unlink()
    workspace.write(name, text)
    assert "No new findings in 1 file. 1 already in" in leaklint("--since", "HEAD", name)[1]


@pytest.mark.parametrize("line", ["total += loss * weight", "total += torch.sum(input=loss)"])
def test_an_edit_of_an_old_leak_is_not_new(workspace, commit, leaklint, line):
    commit({"train.py": SUMS})
    workspace.write("train.py", SUMS.replace("total += loss", line))
    assert "No new findings in 1 file. 1 already in" in leaklint("--since", "HEAD")[1]


def test_reordered_stores_into_one_holder_are_not_new(workspace, commit, leaklint):
    model = """\
import lightning
import torch

class {}(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.metrics = {{"mae": [], "std": []}}

    def test_step(self, batch, index):
        {}
        {}
"""
    stores = [
        'self.metrics["mae"].append(torch.abs(batch))',
        'self.metrics["std"].append(torch.sqrt(batch).cpu())',
    ]
    commit({"old.py": model.format("Old", *stores)})
    (workspace.folder / "old.py").unlink()
    workspace.write("new.py", model.format("New", *reversed(stores)))
    assert "No new findings in 1 file. 1 already in" in leaklint("--since", "HEAD", "--possible")[1]


def test_a_partial_fix_is_not_new_and_its_reversal_is(workspace, commit, leaklint, new):
    graphs = (ROOT / "docs/examples/train.py").read_text()
    tensors = graphs.replace(".cpu())", ".detach().cpu())")
    commit({"better.py": graphs, "worse.py": tensors.replace("predictions", "outputs")})
    workspace.write("better.py", tensors)
    workspace.write("worse.py", graphs.replace("predictions", "outputs"))
    assert new() == ["worse.py:12"]
    assert "1 already in" in leaklint("--since", "HEAD", "better.py")[1]


def test_a_fix_does_not_pay_for_another_leak(workspace, commit, new):
    commit({"train.py": SUMS})
    workspace.write("train.py", SUMS.replace("+= loss", "+= loss.item()\n        other += loss"))
    workspace.write("copy.py", SUMS)
    assert new() == ["copy.py:9", "train.py:10"]


def test_a_second_loop_that_fills_an_old_holder_is_new(workspace, commit, new):
    commit({"train.py": SUMS})
    loop = SUMS[SUMS.index("    for") : SUMS.index("    print")]
    workspace.write("train.py", SUMS.replace(loop, loop + loop.replace("loss", "error")))
    assert new() == ["train.py:13"]


def test_a_holder_is_reported_in_at_most_ten_loops(workspace, commit, new):
    commit({"clean.py": ""})
    loop = SUMS[SUMS.index("    for") : SUMS.index("    print")]
    workspace.write("train.py", SUMS.replace(loop, loop * 12))
    assert new() == [f"train.py:{9 + 4 * n}" for n in range(10)]


def test_a_second_cell_with_the_same_names_is_new(workspace, commit, leaklint):
    cell = (ROOT / "docs/examples/train.py").read_text()
    commit({"train.ipynb": notebook(cell)})
    workspace.write("train.ipynb", notebook(cell, cell))
    report = json.loads(leaklint("--since", "HEAD", "--output-format=json")[1])
    assert [found["cell"] for found in report["findings"]] == [2]


@pytest.mark.parametrize("are_methods", [False, True])
def test_a_leak_that_is_fixed_in_one_function_has_not_moved(workspace, commit, new, are_methods):
    def module(*functions):
        train, tune = (text.partition("\n\n")[2] for text in functions)
        code = train + tune.replace("train", "tune")
        return "import torch\n" + ("class Job:\n" + indent(code, "    ") if are_methods else code)

    fixed = SUMS.replace("+= loss", "+= loss.item()")
    commit({"train.py": module(SUMS, fixed)})
    workspace.write("train.py", module(fixed, SUMS))
    assert new() == [f"train.py:{16 + are_methods}"]


def test_reordered_methods_that_fill_one_holder_are_not_new(workspace, commit, leaklint):
    start = (
        "import lightning, torch\nclass Job(lightning.LightningModule):\n    def __init__(self):\n"
    )
    start += "        self.seen = []\n"
    step = "    def {}_step(self, batch, index):\n        self.seen.append(torch.abs(batch))\n"
    commit({"job.py": start + step.format("test") + step.format("validation")})
    workspace.write("job.py", start + step.format("validation") + step.format("test"))
    assert "No new findings in 1 file. 1 already in" in leaklint("--since", "HEAD", "--possible")[1]


def test_a_deleted_file_does_not_pay_for_other_code_with_its_line(workspace, commit, new):
    other = """\
import torch

def fit(images):
    critic = torch.nn.Conv2d(3, 3, 3)
    adam = torch.optim.Adam(critic.parameters())
    total = 0
    for image in images:
        loss = critic(image).mean()
        loss.backward()
        adam.step()
        total += loss
    return float(total)
"""
    commit({"train.py": SUMS})
    (workspace.folder / "train.py").unlink()
    workspace.write("gan.py", other)
    assert new() == ["gan.py:11"]


def test_a_file_outside_a_sparse_checkout_has_not_moved(workspace, commit, git, new):
    commit({"old/train.py": SUMS, "new/clean.py": ""})
    git("sparse-checkout", "set", "new")
    workspace.write("new/copy.py", SUMS)
    assert new() == ["new/copy.py:9"]


def test_a_tracked_file_is_compared_even_if_it_matches_gitignore(workspace, commit, git, new):
    commit({".gitignore": "generated.py"})
    workspace.write("generated.py", SUMS)
    git("add", "--force", "generated.py")
    assert new("generated.py") == ["generated.py:9"]


def test_an_untracked_copy_is_new(workspace, commit, new):
    commit({"net.py": REGISTRY})
    workspace.write("a_copy.py", REGISTRY)
    workspace.write("net.py", REGISTRY + "# Edited.\n")
    assert new() == new("a_copy.py") == ["a_copy.py:5"]


def test_a_copy_is_new_beside_a_baseline(workspace, commit, leaklint, new):
    commit({"waste.py": "import torch\ntorch.ones(3)\n"})
    leaklint("--write-baseline")
    workspace.write("waste.py", "import torch\ntorch.ones(4)\ntorch.ones(3)\n")
    assert new() == ["waste.py:2"]
    leaklint("--write-baseline")
    assert new() == []


def test_a_notebook(workspace, commit, leaklint):
    commit({"old.ipynb": notebook(REGISTRY)})
    (workspace.folder / "old.ipynb").unlink()
    workspace.write("new.ipynb", notebook("x = 1", REGISTRY, REGISTRY.replace("Neuron", "Cell")))
    report = json.loads(leaklint("--since", "HEAD", "--output-format=json")[1])
    assert [found["cell"] for found in report["findings"]] == [3]


def test_only_a_rise_in_confidence_is_new(workspace, commit, new):
    commit({"rises.py": POSSIBLE, "falls.py": SUMS, "stays.py": POSSIBLE})
    workspace.write("rises.py", SUMS)
    workspace.write("falls.py", POSSIBLE)
    assert new() == new("--possible") == ["rises.py:9"]


def test_main_has_moved_on(commit, git, new):
    commit({"net.py": REGISTRY})
    git("branch", "work")
    commit({"net.py": "", "train.py": SUMS})
    git("checkout", "-q", "work")
    commit({"notes.txt": ""})
    assert new(since="main") == []
    git(*COMMIT[1:5], "merge", "--no-commit", "main")
    assert new(since="main") == []


def test_a_subfolder_under_the_present_settings(workspace, commit, new, monkeypatch):
    commit({"leaklint.toml": "select = []", "src/net.py": REGISTRY, "other.py": SUMS})
    workspace.write("leaklint.toml", 'per-file-ignores = {"!src/*" = ["LK1"]}')
    workspace.write("src/train.py", SUMS)
    monkeypatch.chdir("src")
    assert new() == ["train.py:9"]


def test_an_editable_install_is_read_from_the_revision(workspace, commit, new):
    user = SUMS.replace("+= loss", "+= kept(loss)").replace("\n\n", "\nfrom lib import kept\n")
    helper = "def kept(x):\n    return x.detach()\n"
    commit({".gitignore": ".venv", "libs/lib.py": helper, "app/train.py": user})
    workspace.write(".venv/bin/python", "")
    workspace.write(".venv/lib/python3/site-packages/a.pth", str(workspace.folder / "libs"))
    workspace.write("libs/lib.py", helper.replace(".detach()", ""))
    assert new() == ["app/train.py:9"]
    commit({})
    assert new() == []


def test_submodules_links_and_ignored_files(workspace, commit, git, new):
    git("init", "-q", "vendor")
    commit({"net.py": REGISTRY}, "vendor")
    (workspace.folder / "link.py").symlink_to("vendor/net.py")
    commit({".gitignore": "generated.py", "generated.py": SUMS})
    assert new(".", "generated.py") == []
    commit({"train.py": SUMS}, "vendor")
    assert new() == ["vendor/train.py:9"]


def test_only_new_findings_are_fixed(workspace, commit, leaklint):
    commit({"old.py": SUMS, "train.py": SUMS})
    edited = SUMS + SUMS.replace("train", "tune")
    workspace.write("train.py", edited)
    assert leaklint("--since", "HEAD", "--fix", "--unsafe-fixes")[0] == 0
    fixed = (workspace.folder / "train.py").read_text()
    assert fixed.startswith(SUMS) and fixed != edited
    assert (workspace.folder / "old.py").read_text() == SUMS


def test_a_file_that_was_broken(workspace, commit, leaklint):
    commit({"net.py": REGISTRY + "def (\n"})
    workspace.write("net.py", REGISTRY)
    status, _, errors = leaklint("--since", "HEAD")
    assert status == 1 and "net.py:6" in errors and "count as new" in errors


def test_nothing_is_changed_or_run(workspace, commit, git, new):
    commit({"net.py": REGISTRY, ".gitattributes": "*.py filter=x diff=x export-ignore"})
    for key in ("filter.x.smudge", "filter.x.clean", "diff.x.textconv", "core.fsmonitor"):
        git("config", key, "touch ran; cat")
    workspace.write("net.py", REGISTRY + "open('ran', 'w')\n")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in workspace.folder.rglob("*")}

    before = contents()
    assert new() == []
    assert contents() == before


@pytest.mark.parametrize("ref", ["absent", "", "--output=x", "--all"])
def test_an_unknown_revision(commit, leaklint, ref):
    commit({"clean.py": ""})
    status, _, errors = leaklint(f"--since={ref}")
    assert status == 2 and f"no revision {ref!r}: run `git fetch`" in errors


@pytest.mark.parametrize(
    ("ref", "meant"),
    [("trunk", "origin/trunk"), ("main...HEAD", "main"), ("HEAD..HEAD", "HEAD"), ("mian", "main")],
)
def test_a_revision_that_is_nearly_right(commit, git, leaklint, ref, meant):
    commit({"clean.py": ""})
    git("update-ref", "refs/remotes/origin/trunk", "HEAD")
    status, _, errors = leaklint("--since", ref)
    assert status == 2 and f"no revision {ref!r}: did you mean `--since {meant}`?" in errors


def test_a_repository_without_a_commit(git, leaklint):
    assert "no commit yet" in leaklint("--since", "main")[2]


@pytest.mark.parametrize(
    ("flag", "advice"),
    [("--depth=1", "git fetch --unshallow"), ("--filter=blob:none", "git fetch --refetch")],
)
def test_an_incomplete_clone(workspace, commit, git, leaklint, flag, advice):
    commit({"net.py": ""})
    commit({"net.py": REGISTRY})
    git("config", "uploadpack.allowFilter", "true")
    git("clone", "-q", flag, workspace.folder.as_uri(), "clone")
    status, _, errors = leaklint("--since", "HEAD~1", "clone")
    assert status == 2 and advice in errors
    git("-C", "clone", *shlex.split(errors.split("`")[1])[1:])
    assert leaklint("--since", "HEAD~1", "clone")[0] == 1


def test_without_a_repository_or_git(workspace, leaklint, monkeypatch):
    assert "not in a git repository" in leaklint("--since", "HEAD")[2]
    (workspace.folder / ".git").mkdir()
    monkeypatch.setenv("PATH", "")
    assert "git cannot be run" in leaklint("--since", "HEAD")[2]


@pytest.mark.parametrize(
    "arguments",
    ["run {} python", "{} --confirm -- python", "{} --write-baseline", "{} --server", "{} -"],
)
def test_combinations_that_are_refused(leaklint, capfd, arguments):
    with pytest.raises(SystemExit):
        leaklint(*arguments.format("--since HEAD").split())
    assert "error: --since" in capfd.readouterr().err


@pytest.mark.parametrize("since", ["", "-a b; $(echo c) *"])
def test_the_action_passes_the_revision_as_one_word(workspace, since):
    (step,) = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    for name, script in (("python", ""), ("leaklint", "printf '%s\\n' \"$@\"")):
        workspace.write(f"leaklint/bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    environment = dict.fromkeys(step["env"], "") | {"LEAKLINT_SINCE": since, "RUNNER_TEMP": "."}
    done = workspace.run(
        "bash", "-ec", step["run"], PATH=f"leaklint/bin:{os.environ['PATH']}", **environment
    )
    assert done.stdout.splitlines()[4:] == ([f"--since={since}"] if since else [])
