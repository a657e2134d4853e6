import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
#: The property under which a test of `make test-gpu` records its figures.
TABLE_ROW = "table row"
# Tests run side by side, and OpenMP's idle threads would spin on the cores that the others need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def pytest_terminal_summary(terminalreporter):
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    rows = [row for report in reports for name, row in report.user_properties if name == TABLE_ROW]
    if not rows:
        return
    import torch

    terminalreporter.section(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    heading = ["Program", "Verdict", "leaklint, an iteration", "`memory_allocated()`"]
    for row in (heading, ["---"] * len(heading), *rows):
        terminalreporter.line(f"| {' | '.join(row)} |")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["LEAKLINT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def pytest_collection_finish():
    """Hypothesis would draw on the constants of whichever modules the tests before have imported."""
    if providers := sys.modules.get("hypothesis.internal.conjecture.providers"):
        providers._get_local_constants = lambda: providers._local_constants


def clean_environment(**extra):
    dropped = ("VIRTUAL_ENV", "CONDA_PREFIX", "NO_COLOR", "FORCE_COLOR", "PYTHONPATH", "PRE_COMMIT")
    kept = {k: v for k, v in os.environ.items() if k not in dropped and not k.startswith("GIT_")}
    environment = {**kept, **{name: str(value) for name, value in extra.items()}}
    if any(name.startswith("SIMULATED_") for name in environment):
        folders = [str(ROOT / "tests/simulation"), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return environment


class Workspace:
    """A folder of files, and commands run in it as a user would run them."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
        )
        return path

    def run(self, *command, stdin=None, **environment):
        return subprocess.run(
            [str(part) for part in command],
            cwd=self.folder,
            env=clean_environment(**environment),
            input=stdin,
            capture_output=True,
            text=True,
        )

    def leaklint(self, *arguments, **environment):
        other = os.environ.get("LEAKLINT_TEST_PYTHON")  # set by `make test-probe`
        return self.run(
            BIN / "leaklint", *(["--python", other] if other else []), *arguments, **environment
        )

    def findings(self, *arguments, **environment):
        done = self.leaklint("--output-format", "json", *arguments, **environment)
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)["findings"]


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


REGISTRY = """\
class Neuron:
    instances = []

    def __init__(self):
        Neuron.instances.append(self)
"""

COMMIT = "git -c user.name=t -c user.email=t@example.com commit -qm files".split()


def succeed(done):
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, committed or not."""
    copy = Workspace(tmp_path_factory.mktemp("repository"))
    for name in ("leaklint", "rules"):
        shutil.copytree(
            ROOT / name, copy.folder / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml", ".gitignore"):
        shutil.copy(ROOT / name, copy.folder)
    for command in (["git", "init", "-q"], ["git", "add", "."], COMMIT):
        succeed(copy.run(*command))
    return copy


def as_on_a_terminal():
    """For `preexec_fn`: a job in the background, as in CI, would inherit a deafness to Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
