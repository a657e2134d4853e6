import json
import shlex
import socket
import subprocess
import sys

import pytest
from conftest import BIN, REGISTRY, clean_environment

from leaklint.findings import Confirmation, Verdict
from leaklint.report.wording import experiment

DISCARD = "import torch\n\ndef f():\n    torch.ones(3)\n"


def codes(findings):
    return [(finding["path"], finding["code"]) for finding in findings]


def test_exit_status(workspace):
    workspace.write("clean.py", "x = 1\n")
    assert workspace.leaklint().returncode == 0
    workspace.write("leaky.py", REGISTRY)
    assert workspace.leaklint().returncode == 1
    assert workspace.run(sys.executable, "-m", "leaklint", "leaky.py").returncode == 1
    for usage in (
        ["missing.py"],
        ["--select", "LK999"],
        ["--python", "nowhere"],
        ["--device", "x"],
        ["--select", ""],
        ["--ignore", "LK001"],
    ):
        done = workspace.leaklint(*usage)
        assert done.returncode == 2
        assert usage[-1] in done.stderr
        assert "Traceback" not in done.stderr


def test_json(workspace):
    workspace.write("net.py", REGISTRY)
    (finding,) = workspace.findings()
    assert {key: finding[key] for key in ("code", "path", "line", "column", "confirmation")} == {
        "code": "LK101",
        "path": "net.py",
        "line": 5,
        "column": 9,
        "confirmation": None,
    }
    assert [(place["path"], place["line"]) for place in finding["related"]] == [("net.py", 2)]


def test_full_and_concise(workspace):
    workspace.write("net.py", REGISTRY)
    message = "LK101 every `Neuron` stays alive in `Neuron.instances`"
    assert workspace.leaklint().stdout.splitlines()[:5] == [
        message,
        " --> net.py:5:9",
        "  |",
        "5 |         Neuron.instances.append(self)",
        "  |         ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^",
    ]
    concise = workspace.leaklint("--output-format", "concise").stdout
    assert (
        concise
        == f"net.py:5:9: {message}\n1 finding in 1 file. 1 fixable with --fix --unsafe-fixes.\n"
    )


@pytest.mark.parametrize(("extra", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(workspace, extra, coloured):
    pty = pytest.importorskip("pty")
    workspace.write("net.py", REGISTRY)
    screen, terminal = pty.openpty()
    environment = clean_environment(TERM="xterm", **extra)
    subprocess.run([BIN / "leaklint"], cwd=workspace.folder, env=environment, stdout=terminal)
    with open(screen, "rb", buffering=0) as output, open(terminal):
        assert (b"\x1b[" in output.read(4096)) is coloured


def test_control_characters_do_not_reach_the_terminal(workspace):
    workspace.write("net.py", REGISTRY.replace("append(self)", "append(self)  # \x1b[2J"))
    assert "\x1b" not in workspace.leaklint().stdout


def test_a_broken_file_is_named_and_the_rest_are_checked(workspace):
    workspace.write("a_broken.py", "x = 1\ndef f(:\n    pass\n")
    workspace.write("b_binary.py", b"\0\1")
    workspace.write("net.py", REGISTRY)
    done = workspace.leaklint("--output-format", "json")
    assert done.returncode == 2
    assert "a_broken.py:2: syntax error" in done.stderr
    assert "b_binary.py: is binary" in done.stderr
    assert codes(json.loads(done.stdout)["findings"]) == [("net.py", "LK101")]


def test_settings(workspace):
    for name in ("net.py", "old/net.py", "a/net_pb2.py"):
        workspace.write(name, REGISTRY + DISCARD)
    settings = '[tool.leaklint]\nignore = ["LK4"]\nexclude = ["old/", "*_pb2.py"]\n'
    workspace.write("pyproject.toml", settings)
    assert codes(workspace.findings()) == [("net.py", "LK101")]
    assert codes(workspace.findings("--select", "discarded-tensor")) == [("net.py", "LK401")]
    assert workspace.findings("--ignore", "LK101") == []
    assert len(workspace.findings("--isolated")) == 6
    assert codes(workspace.findings("old/net.py")) == [("old/net.py", "LK101")]
    assert workspace.findings("--force-exclude", "old/net.py") == []


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ('selct = ["LK101"]', "did you mean 'select'"),
        ('select = "LK101"', "must be a list"),
        ('ignore = ["LK191"]', "no rule matches 'LK191'"),
        ("confirm = true", "no setting 'confirm'"),
        ("select = [", "pyproject.toml"),
    ],
)
def test_bad_settings(workspace, setting, complaint):
    workspace.write("net.py", REGISTRY)
    workspace.write("pyproject.toml", f"[tool.leaklint]\n{setting}\n")
    done = workspace.leaklint()
    assert done.returncode == 2
    assert complaint in done.stderr


def test_virtual_environments_are_skipped(workspace):
    workspace.write("env/pyvenv.cfg", "")
    workspace.write("env/net.py", REGISTRY)
    assert workspace.findings() == []


def test_explain_and_list(workspace):
    assert "## Why it leaks" in workspace.leaklint("--explain", "LK201").stdout
    assert "LK301  gradient-update-outside-no-grad" in workspace.leaklint("--list-rules").stdout


def test_checking_runs_nothing(workspace):
    workspace.write("base.py", "open('ran', 'w')\nclass Base:\n    made = []\n")
    workspace.write(
        "net.py", "from base import Base\nclass A(Base):\n def f(s): s.made.append(s)\n"
    )
    program = (
        "import leaklint, sys; print(len(leaklint.check(['.']).findings), 'torch' in sys.modules)"
    )
    assert workspace.run(sys.executable, "-c", program).stdout == "1 False\n"
    assert not (workspace.folder / "ran").exists()


def test_base_classes_are_read_from_the_users_environment(workspace):
    workspace.write("net.py", "from lib import Base\nclass A(Base):\n def f(s): s.made.append(s)\n")
    done = workspace.leaklint("--verbose")
    assert (done.returncode, "not found: lib" in done.stderr) == (0, True)

    workspace.write(".venv/pyvenv.cfg", "")
    workspace.write(".venv/bin/python", "")
    workspace.write(".venv/lib/python3.11/site-packages/lib.py", "class Base:\n    made = []\n")
    assert codes(workspace.findings()) == [("net.py", "LK101")]
    assert workspace.findings(VIRTUAL_ENV=BIN.parent) == []
    assert len(workspace.findings(VIRTUAL_ENV=BIN.parent, PRE_COMMIT=1)) == 1
    assert len(workspace.findings("--python", ".venv", VIRTUAL_ENV=BIN.parent)) == 1


@pytest.mark.parametrize("line", ["import lib", "from lib import decay"])
def test_a_packages_function_is_judged_alike_however_it_is_imported(workspace, line):
    workspace.write(".venv/pyvenv.cfg", "")
    workspace.write(".venv/bin/python", "")
    workspace.write(
        ".venv/lib/python3.11/site-packages/lib.py",
        "import torch\ndef decay(net):\n    for p in net.parameters():\n        p.grad += p\n",
    )
    call = "decay" if "from" in line else "lib.decay"
    start = f"import torch\n{line}\nnet = torch.nn.Linear(4, 4)\nfor step in range(99):\n"
    workspace.write("one.py", f"{start}    {call}(net)\n")
    workspace.write("many.py", f"{start}    {call}(torch.nn.Linear(4, 4))\n")
    assert codes(workspace.findings()) == [("many.py", "LK110")]


@pytest.mark.parametrize(
    ("typed", "right"),
    [
        ("sh job.sh --epochs 1", "run sh job.sh --epochs 1"),
        ("--time-limit 9 run sh job.sh", "run --time-limit 9 sh job.sh"),
        ("check . --possible", ". --possible"),
        ("4242", "attach 4242"),
        (". -- sh job.sh", "--confirm . -- sh job.sh"),
        ("watch sh job.sh", "run sh job.sh"),
        ("rn sh job.sh", "run sh job.sh"),
        ("atach 4242", "attach 4242"),
        ("explain LK303", "--explain LK303"),
        ("help", "--help"),
        ("fix src", "--fix src"),
        ("run job.py --epochs 1", "run python job.py --epochs 1"),
        ("--confirm . -- job.py", "--confirm . -- python job.py"),
        ("run -m no_such_job", "run python -m no_such_job"),
        ("run SEED=0 sh job.sh", "run env SEED=0 sh job.sh"),
    ],
)
def test_a_command_line_that_is_nearly_right_says_what_to_type(workspace, typed, right):
    done = workspace.run(BIN / "leaklint", *typed.split())
    assert done.returncode == 2 and f"type `leaklint {right}`" in done.stderr


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("--posible", "did you mean --possible?"),
        ("--format=json", "did you mean --output-format?"),
        ("--exclude old", "put `exclude` under [tool.leaklint]"),
        ("--select LK302 LK303 .", "separated by commas"),
        ("run 'sh job.sh'", "leave out the quotes"),
        ("run job.ipynb", "`%leaks`"),
    ],
)
def test_other_slips_get_advice(workspace, typed, advice):
    done = workspace.run(BIN / "leaklint", *shlex.split(typed))
    assert done.returncode == 2 and advice in done.stderr


@pytest.mark.parametrize(
    ("language", "why"), [("R", "no Python code was found"), ("python", "1 cell could not be")]
)
def test_a_notebook_without_a_python_cell_is_no_all_clear(workspace, language, why):
    cells = [{"cell_type": "code", "source": "f <- function(x) { x }"}]
    metadata = {"language_info": {"name": language}}
    workspace.write("a.ipynb", json.dumps({"cells": cells, "metadata": metadata}))
    assert workspace.leaklint().stdout.startswith(f"Nothing was checked: {why}")


def test_a_broken_file_beside_a_clean_one_is_no_all_clear(workspace):
    workspace.write("broken.py", "def")
    workspace.write("clean.py", "x = 1\n")
    assert workspace.leaklint().stdout == "No findings in 1 file. 1 file has an error.\n"


def test_a_check_with_no_rule_is_no_all_clear(workspace):
    workspace.write("net.py", REGISTRY)
    done = workspace.leaklint("--ignore", "ALL")
    assert done.stdout == "Nothing was checked: every rule is switched off for 1 file.\n"


def test_a_finding_that_cannot_be_placed_is_no_all_clear(workspace):
    workspace.write("net.py", DISCARD + "    (x): int = 1\n")
    done = workspace.leaklint()
    assert (done.returncode, done.stdout) == (2, "Nothing was checked: 1 file has an error.\n")


def test_an_output_file_that_cannot_be_opened(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    with socket.socket(socket.AF_UNIX) as unopenable:
        unopenable.bind("report")
        done = workspace.leaklint("--output-file", "report")
    assert done.returncode == 2 and "--output-file: cannot write report" in done.stderr


def test_growth_in_a_library_is_in_sarif_and_leaves_no_cache(workspace):
    library = """
        import functools
        class Reader:
            @functools.cache
            def read(self, length):
                return bytearray(length)
        """
    job = """
        import sys
        sys.path.append("site-packages")
        from reading import Reader
        for _ in range(60):
            Reader().read(10**6)
        """
    workspace.write("site-packages/reading.py", library)
    workspace.write("job.py", job)
    cache = workspace.folder / "cache"
    flags = "--no-cache", "--output-format=sarif"
    done = workspace.run(
        BIN / "leaklint", "run", *flags, sys.executable, "job.py", LEAKLINT_CACHE_DIR=str(cache)
    )
    (invocation,) = json.loads(done.stderr)["runs"][0]["invocations"]
    (note,) = invocation["toolExecutionNotifications"]
    assert note["level"] == "error" and "reading.py:3" in note["message"]["text"]
    assert not cache.exists()


@pytest.mark.parametrize(
    ("turn", "words"),
    [
        ("each run of the line", "20 runs of the line"),
        ("cell 2, run again", "20 runs of cell 2"),
        ("the optimizer's steps", "20 training steps"),
        ("the loader's batches", "20 batches"),
    ],
)
def test_a_verdict_counts_steps_by_their_own_name(turn, words):
    measured = Confirmation(Verdict.BOUNDED, device="cpu", turns=20, turn=turn)
    assert experiment(measured) == f"over {words} on the CPU"
