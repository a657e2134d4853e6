"""A job is cleared only when its memory adds up, and accused only of what keeps growing."""

import json
import sys

import pytest
from watched import PYTHON, RUN, report_in, run, start, wait_until

from leaklint.watch import verdict
from leaklint.watch.command import Command
from leaklint.watch.ledger import Ledger
from leaklint.watch.monitor import Monitor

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
        libc.mmap.restype = libc.malloc.restype = ctypes.c_void_p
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


def test_a_paused_generator_of_another_module_is_walked(workspace):
    job = LOCATED["in a generator that no variable leads to"].replace("\n        ", "\n")
    generator, _, loop = job.partition("for step")
    workspace.write("data.py", generator)
    report, _ = run(workspace, f"from data import stream\nfor step{loop}", "--ignore", "ALL")
    assert [entry["stored_at"] for entry in report["unexplained"]] == ["data.py:4"]
    assert len(report["unexplained"][0]["samples"]) > 10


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


def test_a_program_that_a_test_runs_is_not_accused(workspace, monkeypatch):
    script = "import time\nkept = []\nfor n in range(60): kept.append(bytes(2**20 + n)); time.sleep(0.01)"
    workspace.write("collecting.py", script)
    test = "import subprocess, sys\ndef test_it():\n    subprocess.run([sys.executable, 'collecting.py'])"
    workspace.write("test_program.py", test)
    # Without plugins, pytest is done before its first snapshot.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    workspace.run(*RUN, "--ignore", "ALL", PYTHON, "-m", "pytest", "-q", "test_program.py")
    report = report_in(workspace)
    assert report["unexplained"] == [] and "`kept`" in report["reason"]


def test_what_libraries_read_at_exit_is_no_unread_process(workspace):
    """torch's CUDA build pages in 125 MiB of its files after Python has ended."""
    (workspace.folder / "library").write_bytes(b"x" * 100 * 2**20 + b"\0")
    job = """
        import ctypes, mmap, os, time
        os.chdir(os.path.dirname(__file__))
        libc, size = ctypes.CDLL(None), os.path.getsize("library")
        libc.mmap.restype = libc.malloc.restype = ctypes.c_void_p
        flags = mmap.PROT_READ, mmap.MAP_PRIVATE, os.open("library", os.O_RDONLY)
        pages = libc.mmap(None, ctypes.c_size_t(size), *flags, ctypes.c_long(0))
        libc.__cxa_atexit(libc.strlen, ctypes.c_void_p(pages), None)
        ctypes.memset(libc.malloc(5 * size), 1, 5 * size)  # Python does not free this as it ends
        for step in range(300):
            time.sleep(0.005)
        """
    command = Command([PYTHON, str(workspace.write("job.py", job))], [workspace.folder])
    monitor = Monitor(None, str)
    seen = command.run(monitor)
    assert list(verdict.doubts(Ledger(seen, monitor.sources))) == []
    seen.peak_bytes *= 2
    (doubt,) = verdict.doubts(Ledger(seen, monitor.sources))
    assert "ended too soon to be read" in doubt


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
