"""The processes of leaklint hide none of a worker's growth, and count as none of its memory."""

import sys
import tracemalloc

import pytest
from watched import PYTHON, run

from leaklint.runtime.heap import Limits
from leaklint.runtime.ownership import Ownership
from leaklint.runtime.tracking import orphans
from leaklint.watch import verdict
from leaklint.watch.command import Command
from leaklint.watch.ledger import Ledger
from leaklint.watch.monitor import Monitor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's counters")
FORKING = """
    import multiprocessing, pathlib, re, resource, time
    rows = {rows}
    def work():
        for step in range(6000):
            time.sleep(0.01)
            if step > 200 and resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss:
                break  # a copy has been reaped
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
    own = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    pathlib.Path(__file__).with_name("peaks").write_text(f"{{int(own) * 1024}} {{reaped * 1024}}")
    """


def watch(workspace, rows):
    job = workspace.write("job.py", FORKING.format(rows=rows))
    monitor = Monitor(None, str)
    return Command([PYTHON, str(job)], [workspace.folder]).run(monitor), monitor.sources


@pytest.mark.parametrize(
    ("rows", "is_in_doubt"),
    [("[f'{n:08}' * 60 for n in range(100_000)]", True), ("bytearray(b'x' * 2**20)", False)],
)
def test_a_worker_that_was_not_read_is_cleared_only_if_it_has_few_objects(
    workspace, rows, is_in_doubt
):
    seen, sources = watch(workspace, rows)
    (worker,) = (member for member in seen.tree.members if member.is_a_fork)
    del worker.samples[1:]  # as when one walk of its heap follows another
    doubts = verdict.doubts(Ledger(seen, sources))
    assert any("read too seldom" in doubt for doubt in doubts) == is_in_doubt


def test_the_peak_is_not_that_of_a_workers_copy(workspace):
    rows = "[[*range(1000, 1100)] for _ in range(1500)]"
    report, _ = run(workspace, FORKING.format(rows=rows))
    own, of_a_copy = map(int, (workspace.folder / "peaks").read_text().split())
    assert report["peak"]["bytes"] < 1.25 * own < of_a_copy


def test_the_peak_is_not_that_of_the_process_that_started_the_job(workspace):
    ballast = bytearray(b"x" * 2**27)
    seen, sources = watch(workspace, "[]")
    assert 0 < verdict.verdict(Ledger(seen, sources)).peak.bytes < len(ballast)


def test_the_search_for_a_cycle_samples_a_large_container():
    class Owner:
        pass

    owner = Owner()
    owner.rows = [[number] for number in range(50_000)]
    owner.callback = lambda: owner
    limits = Limits(entries=64, objects=1000, later_entries=64, nodes=100)
    tracemalloc.start()
    try:
        found = orphans.in_a_cycle(owner, Ownership([]), limits)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert found.name == "a cycle through Owner.callback"
    assert peak < 2**20
