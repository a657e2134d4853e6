"""A job is cleared only when its memory adds up, and accused only of what keeps growing."""

import itertools
import json
import random
import sys

import pytest
from watched import PYTHON, RUN, report_in, run, start, wait_until

from leaklint.runtime.messages import (
    Clues,
    Counters,
    Description,
    Garbage,
    Progress,
    Started,
    Survey,
)
from leaklint.runtime.meter import Amount
from leaklint.runtime.probe.pacing import Pacing
from leaklint.runtime.tracking.holdings import rising, variation
from leaklint.runtime.tracking.rises import LEAK_RISES, Course, Rise, rise_of
from leaklint.runtime.tracking.sources import Sources
from leaklint.runtime.tracking.steps import OPTIMIZER_STEPS, TIME
from leaklint.runtime.tracking.surveyor import EVERYTHING
from leaklint.runtime.tracking.timeline import Moment, Timeline
from leaklint.watch import unheld, verdict
from leaklint.watch.command import Command
from leaklint.watch.ledger import Ledger
from leaklint.watch.monitor import Monitor
from leaklint.watch.process import Process
from leaklint.watch.rows import Row
from leaklint.watch.storing import seen_to_store
from leaklint.watch.supervisor import Observation
from leaklint.watch.tree import Tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's counters")

LOCATED = {
    "late": """
        def main():
            kept = []
            for step in range(1000):
                block = b"x" * (200_000 + step)
                if step >= 900:
                    kept.append(block)  # stores
        main()
        """,
    "rare": """
        kept = []
        for step in range(3000):
            block = b"x" * (200_000 + step)
            if step % 300 == 0:
                kept.append(block)  # stores
        """,
    "in a pool's worker": """
        import multiprocessing
        kept = []
        def task(n):
            kept.append(b"x" * (100_000 + n))  # stores
        if __name__ == "__main__":
            with multiprocessing.Pool(1) as pool:
                pool.map(task, range(100), chunksize=1)
        """,
    "through an alias, beside a list of the same name": """
        class Log:
            def __init__(self):
                self.rows = []
            def note(self, row):
                self.rows.append(row)
        def keep(table, row):
            table.append(row)  # stores
        numbers, blocks = Log(), Log()
        for step in range(30):
            numbers.note(step)
            keep(blocks.rows, bytes(50_000 + step))
        """,
    "among busy threads": """
        import time
        from concurrent.futures import ThreadPoolExecutor
        seen = {}
        def handle(request):
            words = [len(word) for word in ("a few words " * 100).split()]
            time.sleep(0.002)
            seen[request] = bytes(50_000 + request)  # stores
            return sum(words)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(handle, range(100)))
        """,
    "in an attribute that has a local variable's name": """
        class Chain:
            def extend(self, step):
                last = bytes(50_000 + step)
                self.last = self.last, last  # stores
        chain = Chain()
        chain.last = None
        for step in range(40):
            chain.extend(step)
        """,
    "in a list that gains more than its test removes": """
        kept = []
        for step in range(40):
            kept.extend([bytes(50_000), bytes(50_000)])  # stores
            if len(kept) > 1000:
                kept.pop(0)
        """,
    "in an array that is made from itself, by way of another name": """
        import numpy
        rows = numpy.ones(1)
        for step in range(40):
            longer = numpy.concatenate([rows, numpy.ones(10_000)])
            rows = longer  # stores
            del longer
        """,
    "in a generator that no variable leads to": """
        def stream():
            history = []
            while True:
                history.append(b"x" * (80_000 + len(history)))  # stores
                yield
        for step, _ in zip(range(400), stream()):
            pass
        """,
    "in a coroutine's loop": """
        import asyncio
        async def main():
            kept = []
            for step in range(40):
                kept.append(bytes(50_000 + step))  # stores
                await asyncio.sleep(0)
        asyncio.run(main())
        """,
    "in a mock's record of its calls": """
        from unittest import mock
        logger = mock.MagicMock()
        for step in range(40):
            logger.info(bytes(50_000 + step))  # stores
        """,
    "in workers that last, after others that did not": """
        import torch
        class Rows(torch.utils.data.Dataset):
            cache = []
            def __len__(self):
                return 40
            def __getitem__(self, index):
                self.cache.append(bytes(100_000))  # stores
                return index
        if __name__ == "__main__":
            next(iter(torch.utils.data.DataLoader(Rows(), num_workers=1)))
            loader = torch.utils.data.DataLoader(Rows(), num_workers=1, persistent_workers=True)
            for epoch in range(3):
                list(loader)
        """,
    "in a list that a test of its length does not bound": """
        kept = []
        for step in range(40):
            if len(kept) > 100:
                print("large")
            kept.append(bytes(50_000 + step))  # stores
        """,
}


@pytest.mark.parametrize("name", LOCATED)
def test_growth_is_located(workspace, name):
    report, marked = run(workspace, LOCATED[name])
    assert {e["stored_at"] for e in report["unexplained"] + report["explained"]} == marked


NOT_CLEARED = {
    "in shared mappings": """
        import ctypes, mmap
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        flags = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
        for step in range(40):
            ctypes.memset(libc.mmap(None, 2**20, 3, flags, -1, ctypes.c_long(0)), 1, 2**20)
        """,
    "small and native": """
        import ctypes
        for step in range(400):
            ctypes.CDLL(None).malloc(8000)
        """,
    "native, in a burst that ends the job while it is not traced": """
        import ctypes
        allocate = ctypes.CDLL(None).malloc
        for step in range(600_000):
            if step > 590_000:
                allocate(4000)
        """,
    "in a process that the probe does not reach": """
        import subprocess, sys
        for step in range(20):
            str(step)
        child = "import time; kept = [time.sleep(0.005) or b'x' * (n + 10**6) for n in range(100)]"
        subprocess.run([sys.executable, "-I", "-c", child])
        """,
    "that a clean-up at the end takes back, entry by entry": """
        import time
        kept = []
        for step in range(200):
            kept.append(bytes(100_000 + step))
            time.sleep(0.005)
        while kept:
            kept.pop()
            time.sleep(0.002)
        """,
    "work too short to judge, after a loop that only prepares it": """
        import time
        for number in range(20):
            layer = str(number)
        time.sleep(2)
        """,
    "in the main work, which a shorter one follows": """
        import time
        def main():
            kept = []
            for step in range(200):
                kept.append(bytes(100_000 + step))
                time.sleep(0.01)
        main()
        for step in range(50):
            time.sleep(0.02)
        """,
    "in fewer descriptors than a pool may have": """
        import os, time
        for step in range(50):
            os.open(os.devnull, os.O_RDONLY)
            bytes(1000), time.sleep(0.01)
        """,
    "a loop in a `case`, cut short by an error that its own handler does not name": """
        try:
            match "train":
                case "train":
                    for step in range(1000):
                        try:
                            1 / (50 - step)
                        except KeyError:
                            pass
        except Exception:
            pass
        """,
    "a script that is killed, under a launcher that does not mind": """
        import os, subprocess, sys, time
        if sys.argv[1:]:
            for step in range(1000):
                time.sleep(0.005)
                if step == 100:
                    os.kill(os.getpid(), 9)
        subprocess.run([sys.executable, __file__, "train"])
        """,
    "in a process that is orphaned at once": """
        import os, sys, time
        child = "import time; kept = [time.sleep(0.005) or b'x' * (n + 300_000) for n in range(500)]"
        os.system(f'{sys.executable} -I -c "{child}" &')
        for step in range(100):
            time.sleep(0.02)
        """,
    "in each of three epochs": """
        saved = {}
        for epoch in range(3):
            for step in range(20):
                str(step)
            saved[epoch] = b"x" * (epoch + 10**7)
        """,
    "a loop that a caught error cut short": """
        def load(step):
            return 1 / (50 - step)
        try:
            for step in range(1000):
                load(step)
        except Exception:
            pass
        """,
    "the same, long after tracing has lapsed": """
        try:
            for step in range(5_000_000):
                1 / (3_000_000 - step)
        except Exception:
            pass
        """,
}


@pytest.mark.parametrize("name", NOT_CLEARED)
def test_it_is_not_cleared(workspace, name):
    report, _ = run(workspace, NOT_CLEARED[name])
    assert report["status"] == 0
    assert report["unexplained"] or (report["reason"] and not report["was_measured"])


CLEARED = {
    "a preallocated buffer that fills": """
        import numpy
        buffer = numpy.zeros((400, 50_000))
        for step in range(400):
            buffer[step] = 1
        """,
    "errors that the loop handles": """
        for step in range(50):
            try:
                1 / (step % 20)
            except ZeroDivisionError:
                continue
        """,
    "threads that are started before the work": """
        import threading, time
        for number in range(32):
            threading.Thread(target=time.sleep, args=[100], daemon=True).start()
        for step in range(100):
            time.sleep(0.02)
        """,
    "a pool that starts its threads as they are needed": """
        import time
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(32) as pool:
            for step in range(300):
                pool.submit(time.sleep, step / 3000)
                time.sleep(0.005)
        """,
    "a history of numbers": """
        history = []
        for step in range(2000):
            history.append({"step": step, "loss": 1 / (step + 1)})
        """,
    "data that is loaded and then used": """
        import time
        data = []
        for index in range(100):
            data.append(bytes(20_000 + index))
        for step in range(100):
            time.sleep(0.01 + 0 * len(data[step]))
        """,
}


@pytest.mark.parametrize("name", CLEARED)
def test_it_is_cleared_and_says_what_it_would_have_seen(workspace, name):
    report, _ = run(workspace, CLEARED[name])
    assert (report["unexplained"], report["reason"]) == ([], None)
    assert report["least_bytes_per_turn"] == max(1024, round(2**20 / (report["turns"] - 4)))


BOUNDS = {
    "a deque": ("kept = collections.deque(maxlen=500)", "kept.append(block)"),
    "a queue": ("kept = queue.Queue(500)", "kept.put(block)"),
    "a cache": ("kept = functools.lru_cache(500)(lambda n: bytes(10_000))", "kept(step)"),
    "slots": ("kept = [None] * 500", "kept[step] = block"),
    "a guard": ("kept, MOST = [], 500", "if len(kept) < MOST: kept.append(block)"),
    "an eviction": ("kept = []", "kept.append(block)\n    if len(kept) > 500: kept.pop(0)"),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_a_bound_that_can_be_read_says_how_large_it_will_get(workspace, name):
    made, store = BOUNDS[name]
    loop = f"for step in range(60):\n    block = bytes(10_000)\n    {store}\n"
    report, _ = run(workspace, f"import collections, functools, queue\n{made}\n{loop}")
    assert (report["unexplained"], report["reason"]) == ([], None)
    assert report["bounded"][0]["limit_bytes"] == pytest.approx(5_000_000, rel=0.05)


def test_sizes_count_every_entry(workspace):
    job = """
        kept = []
        for step in range(2000):
            kept.append(bytes(1_000_000 if step % 97 == 13 else 10))
        """
    (entry,) = run(workspace, job)[0]["unexplained"]
    assert entry["held_bytes"] == pytest.approx(21_000_000, rel=0.01)


def test_a_leak_has_one_figure(workspace):
    job = """
        import torch
        net, outputs = torch.nn.Linear(99, 99), []
        for step in range(30):
            outputs.append(net(torch.ones(10, 99)))
        """
    workspace.write("job.py", job)
    done = workspace.run(*RUN[:4], PYTHON, "job.py")
    report = json.loads(done.stderr)
    (finding,), (entry,) = report["findings"], report["command"]["explained"]
    (alone,) = workspace.findings("--confirm", "--device", "cpu")
    figures = [
        found["bytes_per_turn"] for found in (finding["confirmation"], entry, alone["confirmation"])
    ]
    assert (figures, done.returncode) == ([2 * 10 * 99 * 4] * 3, 1)


def test_a_long_job_tells_early_and_keeps_its_report_on_disk(workspace):
    job = """
        import os, time
        kept = [open("ready", "w").close()]
        while not os.path.exists("stop"):
            kept.append(bytes(9_000 + len(kept)))
            time.sleep(0.01)
        """
    with start(workspace, job.replace("while not", "while len(kept) < 3000 and not")) as started:
        wait_until((workspace.folder / "report.json").exists)
        assert any("stored at job.py:4" in line for line in started.stderr)
        so_far = report_in(workspace)
        workspace.write("stop", "")
        started.communicate()
    assert (so_far["status"], so_far["unexplained"][0]["holder"]) == (None, "kept")
    assert so_far["unexplained"][0]["turn"] == "the loop at job.py:3"
    assert (started.returncode, report_in(workspace)["status"]) == (1, 0)


def test_a_graph_that_grows_rarely_is_no_history_of_numbers():
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:3": 1000 * n}, 0, 0) for n in range(9)]
    for kind, is_noticeable in (("nodes", True), ("bytes", False)):
        rise = rise_of([(n, Amount(**{kind: 5 * n})) for n in range(9)], timeline)
        assert (rise.course, rise.is_noticeable) == (Course.LEAK, is_noticeable)


def test_weights_that_are_loaded_one_by_one_are_not_accused(workspace):
    job = """
        import torch
        model = torch.nn.Sequential(*(torch.nn.Linear(99, 99, device="meta") for _ in range(30)))
        for layer in model:
            layer.weight = torch.nn.Parameter(torch.ones(99, 99))
        """
    assert run(workspace, job, "--ignore", "ALL")[0]["unexplained"] == []


def test_garbage_that_a_late_collection_frees_is_reported(workspace):
    job = """
        import gc
        gc.disable()
        class Clip:
            pass
        for step in range(90):
            clip = Clip()
            clip.frames, clip.owner = b"x" * (2**20 + step), clip
            step % 40 == 39 and gc.collect()
        """
    report, _ = run(workspace, job)
    assert [entry["cause"] for entry in report["unexplained"]] == ["cycle"]


@pytest.mark.parametrize(
    ("jumps", "is_spread"),
    [
        ([1, 1, 1, 1, 2, 4, 12, 40, 150], True),  # steady growth, sampled ever more seldom
        ([5, 2, 70_000, 1, 2, 2_400, 13, 4, 7, 4], False),  # an import, and then odds and ends
        ([16, 16, 16, 16, 16, 400], False),  # a model is built, and later a second one
    ],
)
def test_a_rise_is_spread_only_if_no_few_jumps_make_it(jumps, is_spread):
    sizes = [Amount(size) for size in itertools.accumulate([0, 1, *jumps])]
    assert Rise(Course.LEAK, [*enumerate(sizes)], len(jumps)).is_spread is is_spread


def test_one_line_that_fills_two_holders_is_one_leak(workspace):
    job = """
        first, second = [], {}
        for step in range(40):
            first.append(bytes(60_000)); second[step] = bytes(30_000)
        """
    (entry,) = run(workspace, job, "--ignore", "ALL")[0]["unexplained"]
    assert (entry["holder"], entry["bytes_per_turn"]) == ("first", pytest.approx(90_000, rel=0.05))


def test_processes_that_showed_nothing_are_forgotten_and_a_leaking_one_is_not(
    workspace, monkeypatch
):
    monkeypatch.setattr(verdict, "_REMEMBERED", 2)
    job = """
        import multiprocessing, time
        def work(size):
            kept = []
            for step in range(30):
                kept.append(bytes(size))
        for size in [100_000, *[0] * 12]:
            worker = multiprocessing.get_context("fork").Process(target=work, args=[size])
            worker.start()
            worker.join()
        time.sleep(2.5)
        """
    command = Command([PYTHON, str(workspace.write("job.py", job))], [workspace.folder])
    monitor = Monitor(None, str)
    seen = command.run(monitor)
    assert seen.forgotten >= 6
    (entry,) = verdict.verdict(Ledger(seen, monitor.sources)).unexplained
    assert entry.holder == "kept in work()"


def test_the_graph_of_one_slow_forward_pass_is_no_leak(workspace):
    library = """
        import time, torch
        def forward():
            x = torch.ones(10**6, requires_grad=True)
            for layer in range(12):
                x = x.tanh()
                time.sleep(0.15)
        """
    workspace.write("site-packages/deep.py", library)
    report, _ = run(
        workspace, "import sys; sys.path.append('site-packages'); import deep; deep.forward()"
    )
    assert report["unexplained"] == []
    assert [saving["cause"] for saving in report["peak"]["savings"]] == ["unused-graph"]


def test_code_with_a_relative_name_runs_once_the_working_folder_is_gone(workspace):
    job = """
        import os, tempfile
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
        exec(compile("1", "generated.py", "exec"))
        """
    assert run(workspace, job)[0]["status"] == 0


@pytest.mark.parametrize(
    ("sizes", "is_a_leak"),
    [
        ([0, 245, 295, 264, 241, 264, 245, 234, 264, 314, 314, 508, 546], False),
        ([0, 245, 295, 264, 341, 464, 445, 634, 764, 914, 1314, 1808, 2546], True),
    ],
)
def test_a_batch_of_varying_size_leaks_only_if_it_outgrows_that(sizes, is_a_leak):
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {OPTIMIZER_STEPS: n}, 0, 0) for n in range(len(sizes))]
    points = [(n, Amount(bytes=100 * size)) for n, size in enumerate(sizes)]
    assert (rise_of(points, timeline, noise=variation(points)).course is Course.LEAK) == is_a_leak


NOT_ACCUSED = {
    "episodes that get longer": """
        import torch
        policy = torch.nn.Linear(8, 2)
        for episode in range(60):
            actions = []
            for step in range(10 + 3 * episode):
                actions.append(policy(torch.ones(8)).log_softmax(0)[0])
            torch.stack(actions).sum().backward()
        """,
    "inputs that are sorted by length": """
        import numpy
        for length in range(100):
            batch = numpy.ones((length, 1000))
        """,
    "batches that have ever more items": """
        import time
        for step in range(200):
            batch = [bytes(2000) for _ in range(10 + 3 * step)]
            time.sleep(0.002)
        """,
}


@pytest.mark.parametrize("name", NOT_ACCUSED)
def test_what_is_replaced_by_something_larger_is_not_accused(workspace, name):
    report, _ = run(workspace, NOT_ACCUSED[name], "--ignore", "ALL")
    assert (report["unexplained"], report["probe_failure"]) == ([], None)


def test_a_list_that_is_rebuilt_from_its_own_entries_is_a_leak(workspace):
    job = """
        import time
        kept = []
        for step in range(200):
            kept = [entry for entry in (*kept, bytes(20_000))]
            time.sleep(0.002)
        """
    (entry,) = run(workspace, job, "--ignore", "ALL")[0]["unexplained"]
    assert entry["holder"] == "kept"


def test_garbage_that_piles_high_between_many_collections_is_reported(workspace):
    job = """
        import gc, torch
        gc.disable()
        class Trial:
            def __init__(self):
                self.weights, self.hook = torch.ones(2**20), self.__init__
        for step in range(60):
            Trial()
            if step % 10 == 9:
                gc.collect()
        """
    (entry,) = run(workspace, job, "--ignore", "ALL")[0]["unexplained"]
    assert entry["cause"] == "cycle"


@pytest.mark.parametrize(("removal", "is_bounded"), [("clear()", True), ("pop(0)", False)])
def test_only_a_clear_bounds_entries_with_graphs(workspace, removal, is_bounded):
    job = f"""
        import torch
        layer, kept = torch.nn.Linear(64, 64), []
        for step in range(40):
            if len(kept) >= 100:
                kept.{removal}
            kept.append(layer(torch.ones(64, 64)))
        """
    report, _ = run(workspace, job, "--ignore", "ALL")
    assert (len(report["bounded"]), len(report["unexplained"])) == (is_bounded, not is_bounded)


@pytest.mark.parametrize(
    ("nodes", "is_in_doubt"), [([5, 50, 400, 1500, 6000, 12_000], True), ([0, 12_000], False)]
)
def test_a_graph_that_grows_until_the_walk_ends_is_in_doubt(nodes, is_in_doubt):
    timeline = Timeline()
    for count in nodes:
        changes, cut = [(EVERYTHING, Amount(nodes=count))], ["state"] * (count == 12_000)
        timeline.add(Survey(OPTIMIZER_STEPS, Progress(0, 0, ()), Counters(), changes, [], cut))
    assert verdict.has_outgrown_the_walk(timeline) == is_in_doubt


def test_a_small_record_of_each_trial_is_no_leak(workspace):
    job = """
        import torch
        weight, trials = torch.ones(1, requires_grad=True), []
        optimizer = torch.optim.SGD([weight])
        for trial in range(12):
            for step in range(30):
                optimizer.step()
            trials.append({f"setting {n}": n / 2 for n in range(20)})
        """
    assert run(workspace, job, "--ignore", "ALL")[0]["unexplained"] == []


def test_a_graph_that_is_handed_on_is_blamed_on_the_line_that_extends_it(workspace):
    job = """
        import collections, torch
        cell, state, latest = torch.nn.GRUCell(64, 64), None, collections.deque(maxlen=2)
        for step in range(60):
            state = cell(torch.ones(4, 64), state)  # stores
            latest.append(state)
        """
    report, marked = run(workspace, job, "--ignore", "ALL")
    assert {entry["stored_at"] for entry in report["unexplained"]} == marked


@pytest.mark.parametrize(
    "call",
    [
        "run(command, capture_output=True)",
        "Popen(command, stdout=-1, stderr=-1); child.communicate()",
    ],
)
def test_a_job_that_enters_a_library_at_once_is_walked(workspace, call):
    job = f"""
        import subprocess, sys
        code = "import os, time\\nfor _ in range(250): os.write(1, bytes(40_000)); time.sleep(0.01)"
        command = [sys.executable, "-I", "-c", code]
        def main():
            child = subprocess.{call}
        main()
        """
    report, _ = run(workspace, job, "--ignore", "ALL")
    assert report["unexplained"] == [] and "_fileobj2output" in report["reason"]


def test_steps_before_a_librarys_call_are_not_taken_for_its_own(workspace):
    job = """
        import subprocess, sys, time
        code = "import os, time\\nfor _ in range(250): os.write(1, bytes(40_000)); time.sleep(0.01)"
        def main():
            for step in range(100):
                time.sleep(0.001)
            child = subprocess.Popen([sys.executable, "-I", "-c", code], stdout=-1, stderr=-1)
            child.communicate()
        main()
        """
    assert run(workspace, job, "--ignore", "ALL")[0]["unexplained"] == []


def course_of(sizes, steps, seconds, lapses):
    """Judge a list that has so many entries of 50 KB after each count of a loop's steps."""
    timeline = Timeline()
    moments = zip(steps, seconds, lapses, strict=True)
    timeline.moments = [Moment(at, at, {"job.py:1": n}, gaps, 0) for n, at, gaps in moments]
    points = [(n, Amount(bytes=50_000 * size, objects=size)) for n, size in enumerate(sizes)]
    return rise_of(points, timeline).course


def test_a_loops_own_last_steps_are_no_later_work():
    steps = [2, 4, 8, 16, 24, 32, 41, 50, 60]
    seconds = [0.001 * n for n in steps[:-1]] + [0.15]
    assert course_of([*steps[:-1], 0], steps, seconds, [0] * 9) is Course.LEAK


@pytest.mark.parametrize(("exact", "course"), [(7, Course.BRIEF), (8, Course.LEVELLED)])
def test_a_level_that_only_the_counted_steps_show_needs_a_rise_without_gaps(exact, course):
    steps = [2, 4, 8, 16, 64, 160, 210, 550, 1000, 1500]
    seconds = [0, 0.01, 0.02, 0.03, 0.1, 0.2, 0.3, 0.6, 0.7, 0.8]
    lapses = [int(n >= exact) for n in range(10)]
    assert course_of([min(n, 300) for n in steps], steps, seconds, lapses) is course


@pytest.mark.parametrize(("last", "course"), [(300, Course.BRIEF), (363, Course.LEAK)])
def test_a_rise_that_stands_still_after_a_long_gap_is_not_accused(last, course):
    steps = [2, 4, 8, 12, 16, 21, 581, 644]
    seconds = [0.01 * n for n in steps[:6]] + [1.2, 1.6]
    assert course_of([*steps[:6], 300, last], steps, seconds, [0] * 6 + [1, 2]) is course


def test_one_sighting_does_not_outweigh_the_line_that_names_a_holder():
    holder = Description("batch", "batch", (), containers=[1000])
    sightings = [[(1000, "job.py:2", n, n, n)] for n in (1, 3)]
    assert [seen_to_store(holder, stores)[1] for stores in sightings] == [False, True]


def test_a_snapshot_that_is_refused_is_not_tried_at_each_return():
    pacing = Pacing(closeness=1)
    kind, tries = pacing.kind("job.py:1"), 0
    for _ in range(10_000):
        kind.count += 4
        tries += pacing.is_unseen(kind)
    assert 0 < tries < 100


def test_a_short_rise_after_a_warm_up_gets_enough_snapshots_to_be_judged():
    pacing, late = Pacing(closeness=1), 0
    kind = pacing.kind("job.py:1")
    for kind.count in range(1, 100):
        used = 60_000 * (kind.count > 6) + 3000 * max(kind.count - 50, 0)
        if pacing.is_due(kind, used, 0):
            pacing.note_snapshot(kind, 0, 0)
            late += kind.count > 50 and pacing.is_urgent(kind)
    assert late > LEAK_RISES


def test_loops_that_take_turns_share_their_snapshots():
    def snapshots(loops):
        pacing, used = Pacing(closeness=1), 0
        kinds = [pacing.kind(f"job.py:{n}") for n in range(loops)]
        for kind in itertools.islice(itertools.cycle(kinds), 500 * loops):
            for _ in range(40):
                kind.count, used = kind.count + 1, used + 1000
                if kind.count % 8 == 1 and pacing.is_due(kind, used, 0):
                    pacing.note_snapshot(kind, 0, 0)
        return pacing.snapshots

    assert snapshots(3) < 1.5 * snapshots(1)


@pytest.mark.parametrize("rate", [0, 2000])
def test_steps_never_go_far_unseen_while_the_walks_are_behind(rate):
    pacing, taken = Pacing(closeness=1), []
    kind = pacing.kind("job.py:1")
    for kind.count in range(1, 30_000):
        if pacing.is_due(kind, rate * min(kind.count, 300), 0) and pacing.is_urgent(kind):
            pacing.note_snapshot(kind, 0, 0)
            taken.append(kind.count)
    assert taken[0] <= 4 and len(taken) <= 24
    assert all(after <= 4 * before for before, after in itertools.pairwise([*taken, kind.count]))


@pytest.mark.parametrize("rises", [2, 3, 8])
@pytest.mark.parametrize(("later", "course"), [(0, Course.ENDED), (2, Course.LOADED)])
def test_a_rise_whose_last_sample_was_taken_in_training_is_not_accused(rises, later, course):
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:1": 100 * n}, n, 0) for n in range(rises)]
    for n in range(rises, rises + later + 1):
        trained = 50 * (n - rises + 1)
        steps = {"job.py:1": 100 * rises, "job.py:5": trained}
        timeline.moments.append(Moment(n, n, steps, rises, 4 * trained))
    sizes = [100 * min(n, rises) for n in range(len(timeline.moments))]
    points = [(n, Amount(bytes=50_000 * size, objects=size)) for n, size in enumerate(sizes)]
    assert rise_of(points, timeline).course is course


@pytest.mark.parametrize(("late_rate", "is_spread"), [(1, True), (0.3, False)])
def test_a_rise_at_one_rate_is_spread_however_few_its_late_samples(late_rate, is_spread):
    steps = [*range(1, 12), 500, 800]
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:1": n}, 0, 0) for n in steps]
    sizes = [min(n, 11) + late_rate * max(n - 11, 0) for n in steps]
    points = [(n, Amount(object_bytes=round(size * 10**5))) for n, size in enumerate(sizes)]
    assert rise_of(points, timeline).is_spread is is_spread


def test_a_trickle_after_one_jump_is_not_spread():
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:1": n}, 0, 0) for n in range(12)]
    sizes = [5_000_000 * (n > 3) + 5000 * n for n in range(12)]
    points = [(n, Amount(object_bytes=size)) for n, size in enumerate(sizes)]
    assert not rise_of(points, timeline).is_spread


@pytest.mark.parametrize(
    ("mebibytes", "course"),
    [
        ([0, 2, 4, 6, 8, 10, 2, 40, 80, 1, 2, 3], Course.BRIEF),
        ([0, 2, 4, 6, 9, 12, 16, 22, 30, 1, 6, 22, 39], Course.COLLECTED),
    ],
    ids=["with few samples", "and rises again"],
)
def test_much_garbage_that_was_collected_is_never_dismissed(mebibytes, course):
    timeline = Timeline()
    clues = Clues(garbage=Garbage(9 * 2**20, Description("orphans", "garbage", ())))
    for n, size in enumerate(mebibytes):
        counters = Counters(used=(100 + size) * 2**20)
        moment = Moment(n, n, {"job.py:1": 10 * n}, 0, 0, counters, kind="job.py:1", clues=clues)
        timeline.moments.append(moment)
        timeline.surveyed.append(n)
    assert unheld.native(timeline, False, []).course is course


@pytest.mark.parametrize(("rate", "course"), [(10, Course.BRIEF), (1000, Course.LEAK)])
def test_one_jump_does_not_make_a_leak_of_a_trickle(rate, course):
    timeline, holder = Timeline(), Description("trainer", "trainer", ())
    for n in (*range(1, 12), 20, 40, 80):
        amount = Amount(bytes=500_000 * (n > 8) + rate * n)
        progress, counters = Progress(n, n, ((OPTIMIZER_STEPS, n),)), Counters()
        timeline.add(Survey(OPTIMIZER_STEPS, progress, counters, [("trainer", amount)], [holder]))
    assert [growth.rise.course for growth in rising(timeline)] == [course]


def native_course(*samples):
    """Judge samples of seconds, steps, native KiB, the kind of step, and whether the script was running."""
    timeline = Timeline()
    for n, (seconds, steps, size, kind, is_running) in enumerate(samples):
        counters, lapses = Counters(used=2**27 + round(size * 1024)), int(steps > 150)
        moment = Moment(seconds, seconds, {"job.py:1": steps}, lapses, 0, counters, kind=kind)
        timeline.moments.append(moment._replace(stack=["job.py:2"] * is_running))
        timeline.surveyed.append(n)
    rise = unheld.native(timeline, False, [])
    return rise and rise.course


STEPS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 18, 23, 65, 89, 116, 150, 200)


def test_what_exit_handlers_free_does_not_hide_a_native_leak():
    loop = [(n / 150, n, 52 * n, "job.py:1", True) for n in STEPS]
    exits = [(1.7, 8700, TIME), (2.2, 9600, TIME), (2.3, 8700, "")]
    end = [(seconds, 200, size, kind, False) for seconds, size, kind in exits]
    assert native_course(*loop, *end) is Course.LEAK


@pytest.mark.parametrize(("half_life", "course"), [(50, Course.SLOWING), (5, None)])
def test_native_memory_that_still_rises_ever_more_slowly_is_doubted(half_life, course):
    loop = [(n / 150, n, 9000 * (1 - 0.5 ** (n / half_life)), "job.py:1", True) for n in STEPS]
    assert native_course(*loop) is course


@pytest.mark.parametrize("last", [330, 440, 625])
@pytest.mark.parametrize("last_kind", ["job.py:1", OPTIMIZER_STEPS])
@pytest.mark.parametrize(("kibibytes", "course"), [(1100, Course.BRIEF), (900, None)])
def test_the_least_native_leak_does_not_depend_on_the_last_snapshots(
    last, last_kind, kibibytes, course
):
    samples = [(n, "job.py:1") for n in (*STEPS[:12], 40, 70, 120, 230)] + [(last, last_kind)]
    timeline = Timeline()
    for n, kind in [*samples, (625, "")]:
        counters = Counters(used=2**27 + kibibytes * 1024 * n // 625 * bool(kind))
        timeline.add(Survey(kind, Progress(n, n, (("job.py:1", n),)), counters, [], []))
    rise = unheld.native(timeline, False, [])
    assert (rise and rise.course) is course


def test_a_snapshot_while_an_error_ends_the_job_does_not_hide_a_leak():
    timeline, holder = Timeline(), Description("kept", "kept", ())
    samples = [("job.py:1", n, n) for n in (*STEPS[:12], 34)] + [(TIME, 37, 0), ("", 37, 37)]
    for kind, n, entries in samples:
        changes = [("kept", Amount(bytes=2000 * entries, objects=entries))]
        progress, stack = Progress(n, n, (("job.py:1", n),)), ["job.py:2"] * (kind == "job.py:1")
        timeline.add(Survey(kind, progress, Counters(), changes, [holder], stack=stack))
    assert [growth.rise.course for growth in rising(timeline)] == [Course.LEAK]


@pytest.mark.parametrize(("kept", "is_a_leak"), [(0, False), (20_000, True)])
def test_a_buffer_is_no_part_of_the_growth_that_no_one_holder_shows(kept, is_a_leak):
    """The optimizer's steps catch the buffer in its first filling, and then after a result was added."""
    early, late = STEPS[:12], (122, 123, 222)
    timeline, holder = Timeline(), Description("buffer", "buffer", ())
    for n in (*early, 29, 32, 45, 59, 75, 89, 105, 119, *late):
        kind = OPTIMIZER_STEPS if n in (*early, *late) else "job.py:1"
        buffer = Amount(bytes=10**5 * (n % 30), objects=n % 30)
        whole = buffer.plus(Amount(bytes=3 * 10**6 * (n > 30) + kept * n))
        progress = Progress(n, n, ((OPTIMIZER_STEPS, n), ("job.py:1", n)))
        changes = [("buffer", buffer), (EVERYTHING, whole)]
        timeline.add(Survey(kind, progress, Counters(), changes, [holder]))
    assert any(growth.rise.course is Course.LEAK for growth in rising(timeline)) is is_a_leak


def test_the_least_native_leak_is_never_cleared_wherever_the_snapshots_fall():
    draw, cleared = random.Random(0), []
    for _ in range(500):
        end, steps = draw.choice([60, 200, 625]), [*range(1, 8)]
        while (following := round(steps[-1] * draw.uniform(1.1, 3.2))) < end:
            steps.append(following)
        timeline, rate = Timeline(), 1.1 * unheld.LEAST_NATIVE_BYTES / (end - 4)
        for n in (*steps, end):
            kind = draw.choice(["job.py:1", OPTIMIZER_STEPS]) * (n < end)
            progress = Progress(n, n, (("job.py:1", n), (OPTIMIZER_STEPS, n)))
            used = 2**27 + round(rate * n + 100_000 * (n > 1) + draw.uniform(0, 2000)) * (n < end)
            timeline.add(Survey(kind, progress, Counters(used=used), [], []))
        cleared += [] if unheld.native(timeline, False, []) else [(*steps[7:], end)]
    assert cleared == []


@pytest.mark.parametrize(
    ("falls", "course"), [((210,), Course.LEAK), ((300,), Course.BRIEF), ((300, 400), None)]
)
def test_native_memory_that_may_have_been_freed_only_by_the_end_of_its_loop_is_not_dismissed(
    falls, course
):
    loop = [(n / 150, n, 80 * n, "job.py:1", True) for n in STEPS]
    assert native_course(*loop, *((n / 150, n, 0, "job.py:1", True) for n in falls)) is course


def test_a_holder_that_the_walk_finds_only_now_and_then_hides_no_growth(tmp_path):
    process, holder = Process(tmp_path / "1.messages"), Description("kept", "kept", ())
    process._take(Started(None, 1, 0, 0, True))
    for n in (*STEPS, 300, 380, 400):
        size = 80_000 * n * (n < 400)
        held = Amount(bytes=size * (n in (65, 89, 150)), objects=n * (n in (65, 89, 150)))
        progress, counters = Progress(n, n, (("job.py:1", n),)), Counters(used=2**27 + size)
        changes = [("kept", held), (EVERYTHING, held)]
        process._take(Survey("job.py:1", progress, counters, changes, [holder]))
    seen = Observation([], 1, 0, Tree(), tmp_path, {process.file: process})
    assert [row.kind for row in Ledger(seen, Sources()).rows if row.is_a_leak] == ["resident"]


def test_a_paused_generator_of_another_module_is_walked(workspace):
    job = LOCATED["in a generator that no variable leads to"].replace("\n        ", "\n")
    generator, _, loop = job.partition("for step")
    workspace.write("data.py", generator)
    report, _ = run(workspace, f"from data import stream\nfor step{loop}", "--ignore", "ALL")
    assert [entry["stored_at"] for entry in report["unexplained"]] == ["data.py:4"]
    assert len(report["unexplained"][0]["samples"]) > 10


def test_small_entries_are_not_judged_by_one_step_that_they_happen_to_span():
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"the calls of test()": int(n > 4)}, 0, 0) for n in range(8)]
    rise = rise_of([(n, Amount(object_bytes=2400 * n, objects=3 * n)) for n in range(8)], timeline)
    assert (rise.step, rise.is_noticeable) == (TIME, False)


@pytest.mark.parametrize(("nodes", "is_in_doubt"), [(3, True), (0, False)])
def test_a_small_graph_that_few_snapshots_saw_grow_is_doubted(nodes, is_in_doubt):
    timeline = Timeline()
    timeline.moments = [Moment(n, n, {"job.py:1": n}, 0, 0) for n in (50, 55, 60, 65, 92)]
    sizes = [Amount(bytes=3000 * n, nodes=nodes * n) for n in (0, 5, 10, 15, 42)]
    rise = rise_of([*enumerate(sizes)], timeline)
    row = Row("tensors", rise, timeline, None, holder=Description("total", "total", ()))
    assert (row.is_a_leak, row.is_in_doubt) == (False, is_in_doubt)


@pytest.mark.parametrize(("last", "is_cleared"), [(19_000, False), (10_200, True)])
def test_a_last_sample_far_above_the_noise_shows_no_level(last, is_cleared):
    loop = [(n / 100, n, 50 * n, "job.py:1", True) for n in (*STEPS[:12], 45, 65, 89, 116, 138)]
    sizes = (8500, 8200, 8600, 9100, 9000, 9500, 9900)
    timed = [(1.5 + n / 20, 138, size, TIME, True) for n, size in enumerate(sizes)]
    end = [(6, 193, last, "job.py:1", True), (9, 208, last, "", False)]
    assert (native_course(*loop, *timed, *end) is None) is is_cleared


def test_a_slow_import_is_no_leak_in_the_report_so_far(workspace):
    slow = """
        import os, time
        kept = []
        while not os.path.exists("read"):
            kept.append(b"x" * 2**19)
            time.sleep(0.05)
            if len(kept) == 150:
                open("ready", "w").close()
        """
    workspace.write("lib/python3/site-packages/slow.py", slow)
    job = start(workspace, "import sys\nsys.path.append('lib/python3/site-packages')\nimport slow")
    so_far = report_in(workspace)
    workspace.write("read", "")
    job.communicate()
    assert (so_far["unexplained"], so_far["was_measured"]) == ([], False)


@pytest.mark.parametrize(("left", "course"), [(12, Course.LEAK), (3, Course.ENDED)])
def test_a_graph_from_before_the_training_is_a_leak_only_if_it_is_kept(left, course):
    counts = [*((n, 0) for n in range(1, 13)), (12, 4), (12, 20), (12, 50)]
    timeline, points = Timeline(), []
    for n, (passes, trained) in enumerate(counts):
        timeline.moments.append(Moment(n, n, {"job.py:1": passes, OPTIMIZER_STEPS: trained}, 0, 0))
        size = left if trained else passes
        points.append((n, Amount(bytes=300_000 * size, nodes=10 * size)))
    assert rise_of(points, timeline).course is course


def test_a_program_that_a_test_runs_is_not_accused(workspace):
    script = "import time\nkept = []\nfor n in range(60): kept.append(bytes(2**20 + n)); time.sleep(0.01)"
    workspace.write("collecting.py", script)
    test = "import subprocess, sys\ndef test_it():\n    subprocess.run([sys.executable, 'collecting.py'])"
    workspace.write("test_program.py", test)
    job = "import pytest\npytest.main(['-q', '-p', 'no:leaklint', 'test_program.py'])"
    report, _ = run(workspace, job, "--ignore", "ALL")
    assert report["unexplained"] == [] and "`kept`" in report["reason"]


def test_an_import_between_loading_and_training_is_no_native_growth(workspace):
    job = """
        import ctypes, torch
        data = [torch.ones(10) for _ in range(2000)]
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])  # imports 70 MB
        for step in range(1000):
            ctypes.CDLL(None).malloc(600)
            optimizer.step()
        """
    report, _ = run(workspace, job, "--ignore", "ALL")
    assert (report["unexplained"], report["reason"]) == ([], None)
