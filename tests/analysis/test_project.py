"""Where a project starts, and whether it is an application or a library."""

import tempfile

import pytest

from leaklint import check
from leaklint.source.project import project_of

MARKERS = ["pyproject.toml", "setup.py", ".git/HEAD"]


@pytest.fixture(autouse=True)
def elsewhere(workspace, monkeypatch):
    """A working folder that has nothing to do with the project."""
    monkeypatch.chdir(workspace.write("elsewhere/notes.txt", "").parent)


@pytest.mark.parametrize("marker", MARKERS)
def test_a_marker_gives_the_home(workspace, marker):
    workspace.write(f"project/{marker}", "")
    other = workspace.write("project/tools/train.py", "")
    package = workspace.write("project/src/nets/__init__.py", "").parent
    project = project_of(workspace.write("project/src/nets/parts/a.py", "").parent)
    assert (project.package, project.root) == (package, package.parent)
    assert project.home == workspace.folder / "project"
    assert str(other) in project.files()


@pytest.mark.parametrize("marker", MARKERS)
def test_the_nearest_marker_wins(workspace, marker):
    workspace.write("outer/pyproject.toml", "")
    workspace.write(f"outer/inner/{marker}", "")
    folder = workspace.write("outer/inner/tools/a.py", "").parent
    assert project_of(folder).home == folder.parent


def test_git_may_be_a_file_as_in_a_worktree(workspace):
    home = workspace.write("project/.git", "gitdir: ../main").parent
    assert project_of(home / "tools").home == home


@pytest.mark.parametrize(
    ("marker", "is_package"), [("pyproject.toml", False), (".git/HEAD", False), ("setup.py", True)]
)
def test_the_top_of_a_project_is_no_package(workspace, marker, is_package):
    workspace.write(f"project/{marker}", "")
    folder = workspace.write("project/__init__.py", "").parent
    assert (project_of(folder).package == folder) is is_package


def test_the_working_folder_stands_in_for_the_files_under_it(workspace, monkeypatch):
    folder = workspace.write("project/tools/a.py", "").parent
    assert project_of(folder).home is None
    monkeypatch.chdir(folder.parent)
    assert project_of(folder).home == folder.parent


@pytest.mark.parametrize("kind", ["home", "temporary"])
@pytest.mark.parametrize("top", ["users", "users/shared"])
@pytest.mark.parametrize("marker", [".git/HEAD", "setup.py", "notes.txt"])
def test_a_folder_that_holds_anything_is_no_home(workspace, monkeypatch, kind, top, marker):
    script = workspace.write("users/shared/downloads/a.py", "")
    workspace.write("users/shared/unrelated/b.py", "")
    workspace.write(f"{top}/{marker}", "")
    monkeypatch.chdir(workspace.folder / top)
    assert project_of(script.parent).home == workspace.folder / top

    shared = str(workspace.folder / "users/shared")
    if kind == "home":
        monkeypatch.setenv("HOME", shared)
        monkeypatch.setenv("USERPROFILE", shared)
    else:
        monkeypatch.setattr(tempfile, "tempdir", shared)
    assert project_of(script.parent).home is None
    assert project_of(script.parent).files() == [str(script)]


def test_an_installed_package_is_not_of_the_project_around_it(workspace):
    workspace.write("project/pyproject.toml", "")
    module = workspace.write("project/.venv/lib/site-packages/nets/a.py", "")
    project = project_of(module.parent)
    assert project.is_installed
    assert (project.home, project.files()) == (None, [str(module)])


@pytest.mark.parametrize(
    ("markers", "is_application"),
    [
        ([".git/HEAD"], True),
        ([".git/HEAD", "setup.py"], False),
        ([".git/HEAD", "pyproject.toml"], False),
        ([], False),
    ],
)
def test_only_a_librarys_reset_is_left_to_its_users(workspace, markers, is_application):
    for name in (*markers, "nets/__init__.py"):
        workspace.write(f"project/{name}", "")
    module = workspace.write(
        "project/nets/probe.py",
        """
        import torch

        class Probe(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.maps = []

            def forward(self, x):
                self.maps.append(x.softmax(-1).detach())
                return x

            def forget(self):
                self.maps.clear()
        """,
    )
    assert project_of(module.parent).is_application is is_application
    assert [f.code for f in check([module], isolated=True).findings] == ["LK102"] * is_application
