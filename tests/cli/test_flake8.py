import shutil

import pytest
from conftest import BIN, REGISTRY, ROOT


def flake8(workspace, *arguments, **options):
    return workspace.run(
        BIN / "flake8", "--select", "LK", *arguments, **options
    ).stdout.splitlines()


def command(workspace):
    return workspace.leaklint("--output-format", "concise").stdout.splitlines()[:-1]


def test_reports_what_the_command_does(workspace):
    shutil.copytree(ROOT / "fixtures", workspace.folder, dirs_exist_ok=True)
    expected = command(workspace)
    assert len(expected) > 40
    assert sorted(line.removeprefix("./") for line in flake8(workspace)) == sorted(expected)


@pytest.mark.parametrize(
    ("line", "silenced"),
    [
        ("append(self)  # noqa", True),
        ("append(self)  # NOQA:LK101", True),
        ("append(self)  # type: ignore # noqa: E501, LK101 on purpose", True),
        ("append(self)  # noqa: LK1", True),
        ("append(self)  # noqa: LK201", False),
        ("append(\n            self)  # noqa", False),
        ("append(\\\n            self)  # noqa", True),
    ],
)
def test_noqa_means_the_same_to_both(workspace, line, silenced):
    workspace.write("net.py", REGISTRY.replace("append(self)", line))
    assert len(flake8(workspace)) == len(command(workspace)) == (0 if silenced else 1)


def test_standard_input(workspace):
    (line,) = flake8(workspace, "-", stdin=REGISTRY)
    assert line.startswith("stdin:5:9: LK101")


def test_settings_apply(workspace):
    workspace.write("net.py", REGISTRY)
    workspace.write("pyproject.toml", '[tool.leaklint]\nignore = ["LK101"]\n')
    assert flake8(workspace) == []
    workspace.write("pyproject.toml", "[tool.leaklint]\nignroe = []\n")
    assert "LK000" in flake8(workspace)[0]
