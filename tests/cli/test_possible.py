"""Possible findings: shown on request, and failing a run only once they are measured to grow."""

import json
import textwrap

import pytest
from conftest import BIN

from leaklint import check
from leaklint.cli.main import main
from leaklint.findings import ALL_NEEDED

LIKELY = """\
import torch

net = torch.nn.Linear(64, 64)
total = 0
for _ in range(300):
    total += net(torch.ones(64, 64)).sum()
print(total)
"""
#: Reading cannot tell what `net` is. Its output has a graph, which the sum keeps.
POSSIBLE = LIKELY.replace("torch.nn.Linear", "eval('torch.nn.Linear')")
HARMLESS = POSSIBLE.replace("Linear", "Identity")
LINK = "it is not known whether `net` gives a tensor with a graph"
FORMATS = ["full", "concise", "json", "sarif", "github", "html"]


@pytest.fixture
def job(workspace):
    return workspace.write("job.py", POSSIBLE)


@pytest.fixture
def leaklint(workspace, monkeypatch, capfd):
    """The command, in this process. Gives its status and its output."""
    monkeypatch.chdir(workspace.folder)
    return lambda *arguments: (main(arguments), capfd.readouterr().out)


def confidences(output):
    return [(found["code"], found["confidence"]) for found in json.loads(output)["findings"]]


def test_json_has_the_confidence_and_the_missing_link(job, workspace):
    workspace.write("sure.py", LIKELY)
    assert [(f["confidence"], f["missing_link"]) for f in workspace.findings("--possible")] == [
        ("possible", LINK),
        ("likely", None),
    ]


@pytest.mark.parametrize("kind", FORMATS)
def test_shown_only_on_request_and_without_failing(job, workspace, leaklint, kind):
    status, output = leaklint("--output-format", kind)
    assert (status, "LK302" in output) == (0, False)

    by_flag = leaklint("--output-format", kind, "--possible")
    workspace.write("leaklint.toml", "possible = true\n")
    for status, output in (by_flag, leaklint("--output-format", kind)):
        assert status == 0
        assert "LK302" in output
        assert "gives a tensor with a graph" in output


def test_a_likely_finding_beside_it_still_fails(job, workspace, leaklint):
    assert leaklint("--possible", "--fail-on", "warning")[0] == 0
    workspace.write("sure.py", LIKELY)
    assert leaklint("--possible")[0] == 1


def test_from_python(job, workspace):
    assert check([job]).findings == []
    (finding,) = check([job], possible=True).findings
    assert (finding.code, finding.confidence, finding.missing_link) == ("LK302", "possible", LINK)

    workspace.write("leaklint.toml", "possible = true\n")
    assert check([job]).findings == [finding]
    assert check([job], possible=False).findings == []


def test_flake8_is_never_given_one(job, workspace):
    workspace.write("leaklint.toml", "possible = true\n")
    workspace.write("sure.py", LIKELY)
    output = workspace.run(BIN / "flake8", "--select", "LK", "--jobs", "1").stdout
    assert [line.split(":")[0] for line in output.splitlines()] == ["./sure.py"]


def test_confirm_shows_one_that_grows(job, workspace):
    done = workspace.leaklint("--confirm", "--output-format", "json")
    (finding,) = json.loads(done.stdout)["findings"]
    assert (finding["code"], finding["confirmation"]["verdict"]) == ("LK302", "confirmed")
    assert done.returncode == 1


def test_confirm_hides_one_that_does_not(workspace):
    script = workspace.write("job.py", HARMLESS)
    assert len(check([script], possible=True).findings) == 1
    done = workspace.leaklint("--confirm", "--output-format", "json")
    assert (done.returncode, confidences(done.stdout)) == (0, [])


RESULTS = """\
import torch

model = torch.nn.Linear(64, WIDTH)


def evaluate(loader):
    outputs = []
    for batch in loader:
        outputs.append(model(batch).detach())
    return torch.cat(outputs)


print(evaluate(torch.randn(240, 64).split(8)).mean())
"""


def test_a_few_results_do_not_fail_a_run(workspace):
    script = workspace.write("job.py", RESULTS.replace("WIDTH", "5"))
    (finding,) = check([script], possible=True).findings
    assert finding.missing_link == ALL_NEEDED
    done = workspace.leaklint("--confirm")
    assert (done.returncode, "LK102" in done.stdout) == (0, False)


def test_large_results_are_shown(workspace):
    workspace.write("job.py", RESULTS.replace("WIDTH", "20_000"))
    done = workspace.leaklint("--confirm")
    assert (done.returncode, "LK102" in done.stdout) == (1, True)


def test_a_few_results_are_shown_if_the_run_was_cut_short(workspace):
    failing = RESULTS.replace(".detach())", ".detach())\n        assert len(outputs) < 20")
    workspace.write("job.py", failing.replace("WIDTH", "5"))
    done = workspace.leaklint("--confirm", "--output-format", "json")
    assert (done.returncode, confidences(done.stdout)) == (1, [("LK102", "possible")])


def test_a_fix_that_leaves_a_few_results_passes(workspace):
    script = workspace.write("job.py", RESULTS.replace("WIDTH", "5").replace(".detach()", ""))
    assert workspace.leaklint("--confirm", "--fix", "--unsafe-fixes").returncode == 0
    assert "model(batch).detach()" in script.read_text()


def test_a_baseline_keeps_an_entry_that_has_become_possible(workspace, leaklint):
    workspace.write("job.py", LIKELY)
    leaklint("--write-baseline")
    baseline = workspace.folder / "leaklint-baseline.txt"
    written = baseline.read_text()
    assert "LK302" in written

    workspace.write("job.py", POSSIBLE)
    workspace.write("new.py", POSSIBLE)
    leaklint("--write-baseline")
    assert baseline.read_text() == written

    workspace.write("job.py", LIKELY)
    assert leaklint()[0] == 0


@pytest.mark.parametrize("flags", [[], ["--possible"]])
def test_a_noqa_on_one_is_in_use(workspace, leaklint, flags):
    workspace.write("job.py", POSSIBLE.replace(".sum()", ".sum()  # noqa: LK302"))
    flags = [*flags, "--report-unused-noqa", "--output-format", "json"]
    assert confidences(leaklint(*flags)[1]) == []

    workspace.write("job.py", POSSIBLE.replace(".sum()", ".sum().item()  # noqa: LK302"))
    assert len(confidences(leaklint(*flags)[1])) == 1


@pytest.mark.parametrize("first", [True, False])
def test_the_cache_keeps_the_modes_apart(job, first):
    modes = [first, not first] * 2
    assert [bool(check([job], possible=mode).findings) for mode in modes] == modes


def test_what_is_kept_for_a_baseline_is_not_shown_from_the_cache(job, leaklint):
    leaklint("--write-baseline")
    assert confidences(leaklint("--output-format", "json")[1]) == []


@pytest.mark.parametrize(
    ("name", "function", "confidence"),
    [
        ("tests/test_job.py", "test_job", "possible"),
        ("test/unit/job.py", "test_job", "possible"),
        ("scripts/a/b/test_job.py", "test_job", "likely"),
        ("tests/job.py", "main", "likely"),
    ],
)
def test_a_finding_in_a_test_is_possible(workspace, name, function, confidence):
    path = workspace.write(name, f"def {function}():\n" + textwrap.indent(LIKELY, "    "))
    assert [finding.confidence for finding in check([path], possible=True).findings] == [confidence]
    assert bool(check([path]).findings) is (confidence == "likely")
