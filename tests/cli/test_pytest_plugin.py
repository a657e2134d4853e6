import collections
import gc

import pytest
import torch
from conftest import BIN

import leaklint

KEPT = []


def test_a_flat_step_passes_and_so_does_a_queue_that_fills():
    recent = collections.deque(maxlen=4)
    leaklint.assert_no_leak(lambda: recent.append(torch.ones(9)))
    assert gc.isenabled()


def test_a_failure_shows_the_growth_and_the_chain():
    with pytest.raises(AssertionError) as failure:
        leaklint.assert_no_leak(lambda: KEPT.append(torch.ones(250)))
    KEPT.clear()
    growth, made, held = str(failure.value).splitlines()
    assert "+1,000 B in 1 tensors" in growth
    assert f"made at {__file__}:" in made
    assert "KEPT[" in held


def test_cycles_fail_unless_allowed():
    def step():
        layer = torch.nn.Linear(2, 2)
        layer.rule = layer.forward

    with pytest.raises(AssertionError, match=r"(?s)cycle collector.*Linear\.rule"):
        leaklint.assert_no_leak(step, turns=8)
    leaklint.assert_no_leak(step, turns=8, allow_cycles=True)


def test_the_marker_and_the_option(workspace):
    workspace.write(
        "test_steps.py",
        """
        import pytest, torch
        kept = []

        @pytest.mark.no_leak(turns=8)
        def test_leaks(tmp_path):
            kept.append(torch.ones(9))

        @pytest.mark.no_leak(turns=8)
        def test_flat():
            assert torch.ones(9).sum() == 9

        def test_unmarked():
            kept.append(torch.ones(9))
        """,
    )
    assert "1 failed, 2 passed" in workspace.run(BIN / "pytest", "-q", "--strict-markers").stdout
    assert "1 failed" in workspace.run(BIN / "pytest", "-q", "--leaklint", "-k", "unmarked").stdout


def test_the_plugin_imports_nothing_heavy_unless_used(workspace):
    light = "import sys\ndef test_light():\n    assert not {'torch', 'libcst'} & set(sys.modules)\n"
    workspace.write("test_light.py", light)
    done = workspace.run(BIN / "pytest", "-p", "no:hypothesispytest")
    assert (done.returncode, "leaklint" in done.stdout) == (0, True), done.stdout


def test_methods_of_a_unittest_case(workspace):
    workspace.write(
        "test_steps.py",
        """
        import unittest, pytest, torch
        kept = []

        class Steps(unittest.TestCase):
            def setUp(self):
                self.size = 9

            @pytest.mark.no_leak(turns=8)
            def test_leaks(self):
                kept.append(torch.ones(self.size))

            @pytest.mark.no_leak(turns=8)
            def test_flat(self):
                self.assertEqual(torch.ones(self.size).sum(), 9)

            def test_unmarked(self):
                kept.append(torch.ones(9))
        """,
    )
    printed = workspace.run(BIN / "pytest", "-q").stdout
    assert "1 failed, 2 passed" in printed
    assert "memory leaks: +36 B" in printed
    assert "1 failed" in workspace.run(BIN / "pytest", "-q", "--leaklint", "-k", "unmarked").stdout
