"""What is kept from one checked file to the next changes no answer."""

import weakref

import pytest

from leaklint.analysis import classes
from leaklint.analysis.core.queries import session
from leaklint.analysis.core.values import Callee, Frame
from leaklint.facts.nodes import Class, Function
from leaklint.program.program import Program, as_a_base


@pytest.mark.parametrize(
    "text",
    [
        "from base import Base\nclass Net(Base): ...",
        "from base import Base as Parent\nclass Net(Parent): ...",
        "import base\nclass Net(base.Base[int]): ...",
        "def make():\n    from base import Base\n    class Net(Base): ...",
    ],
)
def test_a_subclass_is_found_in_a_dropped_module(workspace, text):
    base, program = workspace.write("base.py", "class Base: ...\n"), Program()
    user = workspace.write("user.py", "from base import Base\nmade = Base()\n")
    workspace.write("net.py", text)
    for _ in range(2):
        module = program.load(base)
        with session(program, module):
            assert [kind.name for kind in classes.subclasses(*module.find(Class))] == ["Net"]
        program.begin_file(max_nodes=0)
    assert not program.may_use(user, as_a_base("Base"))


def test_the_folders_of_a_repository_share_a_word_index(workspace):
    workspace.write("repository/pyproject.toml", "")
    one, other, skipped = (
        workspace.write(f"repository/{name}/main.py", f"{name} = 1\n")
        for name in ("one", "other", "build")
    )
    files = Program().file_system
    first, second, third = (
        files.index(files.project(str(path.parent))) for path in (one, other, skipped)
    )
    assert first is second
    assert (first.files_with("build"), third.files_with("build")) == (set(), {str(skipped)})


def test_equal_frames_are_one_object_while_in_use(workspace):
    (function,) = Program().load(workspace.write("a.py", "def f(): ...\n")).find(Function)
    frame = Frame(Callee(function), None, None)
    assert Frame(Callee(function), None, None) is frame
    assert Frame(Callee(function), None, frame).depth == 2
    reference = weakref.ref(frame)
    del frame
    assert reference() is None
