"""Each cause of the ledger is shown by its real mechanism, and doing what its help says ends it."""

import sys
from typing import NamedTuple

import pytest
from watched import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's counters")


class Case(NamedTuple):
    cause: str
    job: str
    #: Some words of the help, and what they say to do: an edit, or a variable to set.
    says: str
    edit: tuple[str, str] = ("", "")


LIBRARY = """\
class Tracker:
    def __init__(self):
        self._runs = []
    def add(self, run):
        self._runs.append(run)
    def forget(self):
        self._runs.clear()
"""
CASES = {
    "a ScriptModule's state": Case(
        "graph",
        """
        import torch
        class Cell(torch.nn.Linear):
            def forward(self, x):
                self.state = torch.tanh(self.state @ self.weight + x)  # stores
                return self.state
        cell = Cell(64, 64)
        cell.state = torch.zeros(8, 64)
        cell = torch.jit.script(cell)
        for step in range(60):
            if True:
                cell(torch.ones(8, 64))
        """,
        "`with torch.no_grad():`",
        ("if True:", "with torch.no_grad():"),
    ),
    "a library's list": Case(
        "container",
        """
        import sys
        sys.path.append("site-packages")
        import tracking
        tracker = tracking.Tracker()
        for step in range(40):
            tracker.add(bytes(50_000 + step))  # stores
        """,
        "`tracker.forget()`",
        ("# stores", "; tracker.forget()"),
    ),
    "a cache behind a property": Case(
        "container",
        """
        import functools
        class Sample:
            @property  # stores
            @functools.lru_cache(maxsize=None)
            def data(self):
                return bytes(50_000)
        for step in range(400):
            Sample().data
        """,
        "`lru_cache(maxsize=128)`",
        ("maxsize=None", "maxsize=128"),
    ),
    "a pool's backlog": Case(
        "container",
        """
        import time
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        for step in range(60):
            task = pool.submit(lambda data: time.sleep(0.02), bytes(50_000 + step))  # stores
        pool.shutdown(cancel_futures=True)
        """,
        "Wait for it",
        ("# stores", "; task.result()"),
    ),
    "a gradient's graph": Case(
        "graph",
        """
        import torch
        net = torch.nn.Linear(64, 64)
        for step in range(60):
            net(torch.ones(64, 64)).pow(2).sum().backward(create_graph=True)  # stores
        """,
        "`zero_grad()`",
        ("# stores", "; net.zero_grad()"),
    ),
    "hooks": Case(
        "hooks",
        """
        import torch
        net = torch.nn.Linear(9, 9)
        def note(module, inputs, output):
            pass
        for step in range(40):
            handle = net.register_forward_hook(note)  # stores
            net(torch.ones(9))
        """,
        "`note`, defined at job.py:3, is added again and again. Register it once, or keep the handle",
        ("net(torch.ones(9))", "net(torch.ones(9)); handle.remove()"),
    ),
    "arrays in a cycle": Case(
        "cycle",
        """
        import gc, numpy
        gc.set_threshold(100_000)
        class Clip:
            def __init__(self):
                self.frames = numpy.ones(100_000)
                self.reader = lambda: self.frames
        for step in range(60):
            clip = Clip()  # stores
        """,
        "Set `reader` to None",
        ("# stores", "; clip.reader = None"),
    ),
    "threads": Case(
        "threads",
        """
        import threading
        for step in range(150):
            done = threading.Event()
            writer = threading.Thread(target=done.wait, daemon=True)
            writer.start()  # stores
        """,
        "stop it and `join()` it",
        ("# stores", "; done.set(); writer.join()"),
    ),
    "fewer threads than a pool may have": Case(
        "threads",
        """
        import threading, time
        for step in range(30):
            done = threading.Event()
            writer = threading.Thread(target=done.wait, daemon=True)
            writer.start()  # stores
            time.sleep(0.02)
        """,
        "stop it and `join()` it",
        ("# stores", "; done.set(); writer.join()"),
    ),
    "a node that saves a view of its output": Case(
        "cycle",
        """
        import torch
        class Tanh(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                result = x.tanh()
                ctx.save_for_backward(result.view(-1))  # stores
                return result
        weight = torch.ones(100, 100, requires_grad=True)
        for step in range(60):
            Tanh.apply(weight)
        """,
        "Save the output itself",
        ("result.view(-1)", "result"),
    ),
    "a pack hook that returns its own tensor": Case(
        "cycle",
        """
        import torch
        weight = torch.ones(100, 100, requires_grad=True)
        for step in range(60):
            with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):  # stores
                weight.tanh()
        """,
        "Have the pack hook return `.detach()`",
        ("(lambda t: t,", "(lambda t: t.detach(),"),
    ),
    "processes": Case(
        "threads",
        """
        import os, subprocess, time
        children = []
        for step in range(30 + 2 * os.cpu_count()):
            children.append(subprocess.Popen(["sleep", "60"]))  # stores
            time.sleep(0.06)
        for child in children:
            child.kill()
        """,
        "or end each",
        ("# stores", "; children[-1].kill(); children.pop().wait()"),
    ),
    "descriptors": Case(
        "threads",
        """
        import os
        for step in range(600):
            descriptor = os.open(os.devnull, os.O_RDONLY)  # stores
        """,
        "Close each file",
        ("os.O_RDONLY)", "os.O_RDONLY); os.close(descriptor)"),
    ),
    "fragmentation": Case(
        "fragmentation",
        """
        bytes(2**23)  # once so large a block is freed, malloc takes smaller ones from its heap
        import ctypes
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        previous = None
        for step in range(200):
            block = ctypes.memset(libc.malloc(2**20), 1, 2**20)
            libc.realloc(ctypes.c_void_p(previous), 64)  # which leaves a gap that is just too small
            previous = block
        """,
        "MALLOC_MMAP_THRESHOLD_=65536",
    ),
    "a callback that C code keeps": Case(
        "container",
        """
        import atexit, torch
        class Session:
            def __init__(self):
                self.state = torch.ones(100_000)
                atexit.register(self.close)  # stores
            def close(self):
                pass
        for request in range(80):
            Session()
        """,
        "`close`, defined at job.py:6, is kept as a callback",
        ("            Session()", "            atexit.unregister(Session().close)"),
    ),
    "an average that is kept in place": Case(
        "graph",
        """
        import torch
        model, average = torch.nn.Linear(64, 64), torch.nn.Linear(64, 64).requires_grad_(False)
        for step in range(100):
            for old, new in zip(average.parameters(), model.parameters()):
                old.copy_(0.9 * old + new * new)  # stores
        """,
        "Store `.detach()`",
        ("new * new", "(new * new).detach()"),
    ),
    "a library's own allocator": Case(
        "native",
        """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        for step in range(300):
            scratch = bytes(100_000 + step)
            pages = ctypes.memset(libc.mmap(None, 200_000, 3, 0x22, -1, 0), 1, 200_000)  # stores
            del scratch
        """,
        "move the call out of the loop",
        ("    pages =", "    if not step: pages ="),
    ),
    "native memory beside activations": Case(
        "native",
        """
        import ctypes, torch
        allocate = ctypes.CDLL(None).calloc
        model = torch.nn.Sequential(torch.nn.Linear(64, 2048), torch.nn.Tanh())
        for step in range(200):
            allocate(50_000, 1)  # stores
            first = model(torch.ones(64, 64)).sum()
            second = model(torch.ones(128, 64)).sum()
            (first + second).backward()
        """,
        "move the call out of the loop",
        ("    allocate(50_000, 1)", "    pass"),
    ),
    "a list of strings that a worker reads": Case(
        "worker-copies",
        """
        import multiprocessing, time, numpy
        class Captions:
            def __init__(self):
                self.rows = list([f"{n:08}" * 60 for n in range(150_000)])  # stores
        data = Captions()
        def read():
            for start in range(0, 150_000, 1000):
                time.sleep(0.01 + 0 * sum(map(len, data.rows[start : start + 1000])))
        worker = multiprocessing.get_context("fork").Process(target=read)
        worker.start()
        worker.join()
        """,
        "`data.rows` as it reads them. Keep that data in one NumPy array",
        ('= list([f"{n:08}" * 60 for n in range(150_000)])', "= numpy.ones((150_000, 60))"),
    ),
    "new shapes": Case(
        "shape-cache",
        """
        import time, torch
        net = torch.nn.Conv2d(3, 16, 3).requires_grad_(False)
        def predict(crop):
            return net(crop).sum()  # stores
        for step in range(400):
            crop = torch.ones(2, 3, 16, 100 + step * 77 % 400)
            predict(crop)
            time.sleep(0.01)  # so that the walks keep up on a busy machine
        """,
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY=16 LRU_CACHE_CAPACITY=16",
    ),
    "recompiles": Case(
        "recompiles",
        """
        import torch
        torch._dynamo.config.recompile_limit = 1000
        @torch.compile(backend="eager", dynamic=False)
        def scaled(x, rate):
            for _ in range(5):
                x = (x * rate).sin()
            return x
        for step in range(150):
            scaled(torch.ones(9), float(step))
        """,
        "`scaled()` again whenever `rate ==",
        ("float(step)", "torch.tensor(float(step))"),
    ),
    "native": Case(
        "native",
        """
        import ctypes
        allocate = ctypes.CDLL(None).calloc
        for step in range(200):
            allocate(50_000, 1)  # stores
        """,
        "move the call out of the loop",
        ("    allocate(50_000, 1)", "    pass\n        allocate(50_000, 1)"),
    ),
}


def entries(report):
    return report["unexplained"] + report["explained"]


@pytest.mark.parametrize("name", CASES)
def test_the_help_of_each_cause_ends_the_growth(workspace, monkeypatch, name):
    cause, job, says, edit = CASES[name]
    workspace.write("site-packages/tracking.py", LIBRARY)
    report, marked = run(workspace, job, "--ignore", "ALL")
    assert {entry["cause"] for entry in entries(report)} == {cause}
    entry, *others = entries(report)
    assert not (others and cause == "recompiles")
    assert says in entry["help"]
    assert {entry["stored_at"]} == marked or not marked
    for variable in says.split() if not edit[0] else ():
        monkeypatch.setenv(*variable.split("="))
    cured, _ = run(workspace, job.replace(*edit), "--ignore", "ALL")
    assert (entries(cured), cured["status"]) == ([], 0)


def test_what_grows_while_the_job_recompiles_keeps_its_own_cause(workspace):
    workspace.write("site-packages/tracking.py", LIBRARY)
    job = """
        import sys, torch
        sys.path.append("site-packages")
        import tracking
        torch._dynamo.config.recompile_limit = 1000
        sine = torch.compile(lambda x: x.sin(), backend="eager", dynamic=False)
        tracker, kept = tracking.Tracker(), []
        for step in range(60):
            sine(torch.ones(step + 2))
            tracker.add(torch.ones(100_000))
            kept.append(torch.ones(100_000))
        """
    causes = {e["holder"]: e["cause"] for e in entries(run(workspace, job, "--ignore", "ALL")[0])}
    assert (causes.get("tracker._runs"), causes.get("kept")) == ("container", "container")


def test_a_cycle_through_a_librarys_objects_is_broken_in_the_users_class(workspace):
    job = """
        import gc, torch
        gc.disable()
        class Probe:
            def __init__(self):
                self.model = torch.nn.Sequential(torch.nn.Linear(256, 256))  # stores
                self.model.register_forward_hook(self.note)
            def note(self, *arguments):
                pass
        for fold in range(100):
            Probe()
        """
    (entry,) = entries(run(workspace, job, "--ignore", "ALL")[0])
    assert (entry["holder"], entry["library_at"]) == ("a cycle through Probe.model", None)
    assert "Set `model` to None" in entry["help"]


@pytest.mark.parametrize(
    "job",
    [
        """
        import itertools, torch
        batches = itertools.cycle(map(torch.ones, [10_000] * 1000))
        for step in range(400):
            batch = next(batches)  # stores
        """,
        """
        import torch
        with torch.autocast("cpu"):  # whose cache of weights no Python object shows
            for step in range(200):
                torch.nn.Linear(256, 256)(torch.ones(8, 256))  # stores
        """,
        """
        import sys
        sys.path.append("site-packages")
        import tracking
        tracker, add = tracking.Tracker(), tracking.Tracker.add
        for step in range(40):
            add(tracker, bytes(50_000 + step))  # stores
        """,
        """
        import torch
        cell, state = torch.nn.GRUCell(64, 64), torch.zeros(4, 64)
        def frames(state):
            for step in range(200):
                state = cell(torch.ones(4, 64).normal_(), state)  # stores
                yield state
        for frame in frames(state):
            frame.detach().clone().mul_(len(frame))
        """,
    ],
    ids=["a cycled loader", "autocast", "an argument", "the end of a carried graph"],
)
def test_a_holder_that_no_line_names_still_gets_one(workspace, job):
    workspace.write("site-packages/tracking.py", LIBRARY)
    report, marked = run(workspace, job, "--ignore", "ALL")
    assert {entry["stored_at"] for entry in entries(report)} == marked


def test_a_librarys_cache_is_found_behind_its_wrapper(workspace):
    library = """
        import functools
        def cached(method):
            remembering = functools.cache(method)
            return lambda *arguments: remembering(*arguments)
        class Model:
            def __init__(self):
                self.weights = bytes(200_000)
            @cached
            def anchors(self):
                return 0
        """
    workspace.write("site-packages/detecting.py", library)
    job = """
        import sys, time
        sys.path.append("site-packages")
        import detecting
        for step in range(200):
            detecting.Model().anchors()
            time.sleep(0.02)
        """
    (entry,) = entries(run(workspace, job, "--ignore", "ALL")[0])
    assert entry["holder"].startswith("Model.anchors")
    assert "Give the cache a bound" in entry["help"]


def test_a_librarys_cycle_gets_the_line_of_the_package_that_links_it(workspace):
    library = """
        class Injector:
            def __init__(self, model):
                self.model = model
                model.injector = self
        """
    workspace.write("site-packages/injecting.py", library)
    job = """
        import gc, sys, torch
        sys.path.append("site-packages")
        from injecting import Injector
        gc.disable()
        for step in range(100):
            Injector(torch.nn.Linear(256, 256))
        """
    (entry,) = entries(run(workspace, job, "--ignore", "ALL")[0])
    assert entry["stored_at"] == "job.py:6"
    assert entry["library_at"].startswith("site-packages/injecting.py:")


def test_a_class_attribute_is_named_in_a_spawned_worker(workspace):
    job = """
        import multiprocessing, time
        class Data:
            seen = []
        def work():
            for step in range(100):
                Data.seen.append(bytes(100_000 + step))
                time.sleep(0.01)
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=work).start()
        """
    assert [e["holder"] for e in entries(run(workspace, job, "--ignore", "ALL")[0])] == [
        "Data.seen"
    ]


def test_fragmentation_names_the_line_of_what_stays(workspace):
    # Where torch's own blocks leave gaps is a matter of chance, so the job makes them itself.
    job = CASES["fragmentation"].job.replace("previous = None", "previous, kept = None, []")
    job = job.replace("import ctypes", "import ctypes, numpy")
    job = job.replace(
        "previous = block", "previous = block; kept.append(numpy.ones(256))  # stores"
    )
    report, (line,) = run(workspace, job, "--ignore", "ALL")
    assert {entry["cause"]: entry["stored_at"] for entry in entries(report)} == {
        "fragmentation": line,
        "container": line,
    }


def test_a_librarys_line_comes_with_its_package(workspace):
    workspace.write("site-packages/tracking.py", LIBRARY)
    workspace.write(
        "site-packages/tracking-1.2.dist-info/METADATA", "Name: tracking\nVersion: 1.2\n"
    )
    workspace.write("site-packages/tracking-1.2.dist-info/RECORD", "tracking.py,,\n")
    (entry,) = entries(run(workspace, CASES["a library's list"].job)[0])
    assert (entry["library_at"], entry["library"]) == (
        "site-packages/tracking.py:5",
        "tracking 1.2",
    )


def test_a_rule_that_agrees_about_a_librarys_line_gives_its_advice(workspace):
    library = """
        import functools, torch
        class Reader(torch.nn.Linear):
            @functools.cache
            def read(self, length):
                return torch.ones(length)
        """
    workspace.write("site-packages/reading.py", library)
    job = """
        import sys
        sys.path.append("site-packages")
        from reading import Reader
        for step in range(60):
            Reader(9, 9).read(5_000)
        """
    (entry,) = entries(run(workspace, job)[0])
    (finding,) = workspace.findings("--possible", "site-packages/reading.py")
    assert entry["library_at"] == f"site-packages/reading.py:{finding['line']}"
    assert finding["help"] in entry["help"]
