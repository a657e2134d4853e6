"""A watched job prints what it would, while snapshots are being taken of it."""

import contextlib
import gc
import sys

import pytest
from watched import PYTHON, RUN, report_in, run

from leaklint.runtime.ownership import Ownership
from leaklint.runtime.probe.probe import Probe

#: It leaks, so that the probe does all that it can do.
LEAK = """
kept = []
def leak(steps=20, each=lambda step: None):
    for step in range(steps):
        kept.append(bytes(50_000 + step))
        each(step)
"""
JOBS = {
    "its own bytecode, and no tracer": """
import dis, sys, threading
leak(each=lambda step: print(sys.gettrace(), threading.active_count()))
print(dis.Bytecode(leak).dis())
""",
    "children and descriptors": """
import os, signal
signal.signal(signal.SIGCHLD, lambda *_: print("a child has ended"))
def look(step):
    print(len(os.listdir("/dev/fd")))
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        print("no child")
leak(each=look)
""",
    "fork hooks and fork's warning": """
import os, time, warnings
warnings.simplefilter("error")
os.register_at_fork(after_in_child=lambda: os.write(1, b"forked\\n"))
leak(each=lambda step: time.sleep(0.04))
child = os.fork() or os._exit(0)
print(os.waitpid(child, 0)[1])
""",
    "no collection in a copy": """
import gc, os, threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
own = os.getpid()
gc.callbacks.append(lambda *_: os.getpid() == own or os.write(1, b"collected in a copy\\n"))
gc.set_threshold(1, 10**6, 10**6)
leak()
print(gc.isenabled())
""",
    "finalizers run once": """
import gc, os
gc.disable()
class Noisy:
    def __del__(self):
        os.write(1, b"finalized\\n")
        open("log", "a").write("x")
def litter(step):
    garbage = Noisy()
    garbage.cycle = garbage
open("log", "w").close()
leak(each=litter)
gc.collect()
print(open("log").read())
""",
    "handlers run once": """
import os, signal, threading, time
signal.signal(signal.SIGUSR1, lambda *_: (open("log", "a").write(f"{os.getpid()}\\n")))
def ring():
    while True:
        os.kill(own, signal.SIGUSR1)
        time.sleep(0.0005)
own = os.getpid()
open("log", "w").close()
threading.Thread(target=ring, daemon=True).start()
leak(each=lambda step: time.sleep(0.005))
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
print({int(line) == own for line in open("log")})
""",
    "what a handler raises": """
import signal, time
def ring(*_):
    raise TimeoutError
signal.signal(signal.SIGALRM, ring)
for attempt in range(30):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0005 * (attempt + 1))
        leak(2000, lambda step: time.sleep(0.001))
    except TimeoutError:
        print("timed out")
""",
    "a signal that is due as a line begins": """
import ctypes, signal, time
class Interrupting:
    __getitem__ = getattr(ctypes.PyDLL(None), "raise")
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    Interrupting()[int(signal.SIGINT)]  # unlike a call, a subscript is followed by no check for signals
    time.sleep(0.001)
except KeyboardInterrupt:
    print("interrupted")
leak(100, lambda step: time.sleep(0.003))
""",
    "a signal that is due as a generator resumes": """
import ctypes, functools, signal, operator
def inner():
    try:
        yield
    except KeyboardInterrupt:
        yield "caught inside"
def outer():
    yield from inner()
signal.signal(signal.SIGINT, signal.default_int_handler)
started = outer()
next(started)
interrupt = functools.partial(getattr(ctypes.PyDLL(None), "raise"), int(signal.SIGINT))
print(list(map(operator.methodcaller("__call__"), [interrupt, started.__next__]))[1])
leak()
""",
    "the collector finds nothing of the probe's": """
import gc
gc.collect()
gc.disable()
leak()
print(gc.collect())
""",
    "references": """
import sys, weakref
import numpy
class Part: pass
def count(step):
    part, array = Part(), numpy.zeros(1)
    array.resize(5 + step)
    gone = weakref.ref(part)
    del part
    print(sys.getrefcount(kept), gone())
leak(each=count)
""",
    "locals": """
def names(step, rate=0.1):
    print([name for name in locals()])
leak(each=names)
""",
    "a tracer of its own": """
import sys
events = []
def trace(frame, event, argument):
    events.append(event)
    return trace
sys.settrace(trace)
leak()
print(sys.gettrace() is trace)
sys.settrace(None)
print(events.count("line") >= 40)
""",
    "a module named as one of Python's": """
import pickle
print(pickle.OWN)
leak()
""",
    "an open log": """
log = open("/dev/stdout", "w")
leak(each=lambda step: log.write(f"{step}\\n"))
""",
    "busy threads": """
import threading
def spin():
    while True:
        sum(range(1000))
for _ in range(3):
    threading.Thread(target=spin, daemon=True).start()
leak()
print("finished")
""",
}


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("name", JOBS)
def test_same_output_and_the_leak_is_seen(workspace, name):
    workspace.write("job.py", LEAK + JOBS[name])
    if "module" in name:
        workspace.write("pickle.py", "OWN = True\n")
    alone = workspace.run(PYTHON, "job.py")
    # Through a shell, the job is not leaklint's own child.
    watched = workspace.run(*RUN, "sh", "-c", '"$0" job.py; exit $?', PYTHON)
    assert (alone.returncode, alone.stderr) == (0, "")
    assert (watched.stdout, watched.stderr) == (alone.stdout, "")
    report = report_in(workspace)
    may_go_unjudged = name in ("a tracer of its own", "handlers run once", "busy threads")
    if may_go_unjudged and not report["unexplained"]:
        assert not report["was_measured"]
    else:
        assert [entry["holder"] for entry in report["unexplained"] + report["explained"]][:1] == [
            "kept"
        ]


def test_a_handler_that_raises_after_any_call_leaves_the_probe_working(tmp_path):
    """A profiler raises where a signal handler could: after the first call of C, the second, and so on."""
    (tmp_path / "state").write_text(f"{2**40} 0")
    for position in range(1, 15):
        probe, calls, done = Probe({"supervisor": 0}, str(tmp_path), Ownership()), [], []

        def ring(frame, event, argument, calls=calls, position=position):
            calls += [argument] * (event == "c_return")
            if len(calls) == position:
                raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(ring)
            probe._alone(int)
        sys.setprofile(None)
        probe._alone(done.append, True)
        assert done and gc.isenabled()


SABOTAGE = {
    "fails": "1 / 0",
    "crashes": "ctypes.string_at(0)",
    "hangs": "ctypes.CDLL(None).pause()",
}


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("name", SABOTAGE)
def test_a_walk_that_goes_wrong_costs_one_snapshot(workspace, name):
    job = f"""
import ctypes, gc, time
plain, now = gc.get_referents, [0]
gc.get_referents = lambda *things: {SABOTAGE[name]} if now[0] == 4 else plain(*things)
leak(each=lambda step: now.__setitem__(0, step))
"""
    workspace.write("job.py", LEAK + job)
    assert workspace.run(*RUN, PYTHON, "job.py").stderr == ""
    report = report_in(workspace)
    assert (report["status"], report["unexplained"][0]["holder"]) == (0, "kept")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_an_audit_hook_and_a_busy_thread_hang_no_copy(workspace):
    job = """
import sys, threading, timeit
numbers = [0] * 500_000
# The search keeps the interpreter's lock until the other thread has asked for it.
sys.addaudithook(lambda event, arguments: event == "ctypes.call_function" and 1 in numbers)
sys.setswitchinterval(1e-4)
threading.Thread(target=timeit.timeit, kwargs={"number": 10**12}, daemon=True).start()
leak()
"""
    report, _ = run(workspace, LEAK + job, "--ignore", "ALL")
    assert [entry["holder"] for entry in report["unexplained"]] == ["kept"]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("when", ["os.getpid() != job", "not gc.isenabled() and is_blocked()"])
def test_an_audit_hook_that_raises_around_a_fork_leaves_the_job_whole(workspace, when):
    job = f"""
import gc, os, signal, sys
job, raised = os.getpid(), []
def is_blocked():
    return signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, [])
def hook(event, arguments):
    if event == "ctypes.call_function" and not raised and {when}:
        raised.append(event)
        raise RuntimeError
sys.addaudithook(hook)
leak()
with open("ended", "a") as file:
    print(gc.isenabled(), is_blocked(), file=file)
"""
    run(workspace, LEAK + job, "--ignore", "ALL")
    assert (workspace.folder / "ended").read_text() == "True False\n"


def test_a_job_ends_however_often_the_timer_wakes_its_tracing(workspace):
    workspace.write(
        "job.py",
        """
import gc, signal, sys, threading, time
tracings = [thing for thing in gc.get_objects() if type(thing).__name__ == "Tracing"]
sys.setswitchinterval(1e-6)
end = time.monotonic() + 2
def tick():
    while time.monotonic() < end:
        for tracing in tracings:
            tracing.lines._credit = 1
            tracing.tick()
threading.Thread(target=tick).start()
signal.alarm(60)
while time.monotonic() < end:
    sys.settrace(None)
print(len(tracings) == (sys.version_info[:2] == (3, 11)))
""",
    )
    assert workspace.run(*RUN, PYTHON, "job.py").stdout.startswith("True")
