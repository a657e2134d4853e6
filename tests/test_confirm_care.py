"""An experiment can read the user's files, and changes none of them."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time

import psutil
import pytest
from conftest import BIN, as_on_a_terminal, clean_environment
from test_confirm import HEADER, NEURON

LOOP = "\nfor _ in range(12):\n    Neuron()\n"


def run(workspace, text):
    workspace.write("main.py", HEADER.format(device="cpu") + NEURON + text + LOOP)
    before = snapshot(workspace.folder)
    (finding,) = workspace.findings("--confirm", "--device", "cpu", "main.py")
    assert snapshot(workspace.folder) == before
    result = finding["confirmation"]
    assert (result["verdict"], result["experiment"]) == ("confirmed", "program"), result
    assert not any("ended early" in note for note in result["notes"])


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_writes_are_redirected_and_reads_are_not(workspace):
    for name in (
        "model.pt",
        "log.txt",
        "array.npy",
        "data/a.txt",
        "old/b.txt",
        "gone.txt",
        "moved.txt",
    ):
        workspace.write(name, "precious")
    run(
        workspace,
        """
import glob, os, shutil, numpy, tempfile
from pathlib import Path
here = Path(__file__).parent
assert open("data/a.txt").read() == (here / "data/a.txt").read_text() == "precious"
assert os.listdir("data") == ["a.txt"] and glob.glob("data/*.txt") == ["data/a.txt"]
for folder in (Path(), here):
    torch.save(torch.ones(2), folder / "model.pt")
    assert torch.load(folder / "model.pt").sum() == 2
    numpy.save(folder / "array.npy", numpy.ones(2))
    assert numpy.load(folder / "array.npy").sum() == 2
    torch.jit.trace(nn.ReLU(), torch.ones(1)).save(str(folder / "traced.pt"))
    os.makedirs(folder / "runs/1", exist_ok=True)
    (folder / "runs/1/note").write_text("x")
    shutil.copy(folder / "data/a.txt", folder / "runs")
    assert sorted(os.listdir(folder / "runs")) == ["1", "a.txt"]
with open(here / "log.txt", "a") as log:
    log.write("!")
assert open("log.txt").read() == "precious!"
shutil.rmtree(here / "old")
os.remove(here / "gone.txt")
os.replace(here / "moved.txt", here / "model.pt")
with tempfile.TemporaryDirectory() as scratch:
    Path(scratch, "x").write_text("x")
""",
    )


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="there is no /dev/shm")
def test_files_in_shared_memory_are_files_too(workspace):
    with tempfile.NamedTemporaryFile("w+", dir="/dev/shm") as staged:
        run(workspace, f"\nopen({staged.name!r}, 'w').write('changed')\n")
        assert staged.read() == ""


def test_programs_and_the_network_are_refused(workspace):
    with socket.create_server(("127.0.0.1", 0)) as server:
        run(
            workspace,
            f"""
import os, socket, subprocess
marker = os.path.join(os.path.dirname(__file__), "marker")
for attempt in (
    lambda: subprocess.run(["touch", marker]),
    lambda: os.system(f"touch {{marker}}"),
    lambda: socket.socket().connect({server.getsockname()}),
):
    try:
        attempt()
    except PermissionError:
        continue
    raise AssertionError("allowed")
""",
        )


def test_data_loader_workers_run(workspace):
    run(workspace, "assert len(list(torch.utils.data.DataLoader(range(8), num_workers=1))) == 8")


@pytest.mark.parametrize("ending", ["time limit", "Ctrl-C"])
def test_no_process_outlives_an_experiment(workspace, ending):
    workers = "batches = iter(torch.utils.data.DataLoader(range(9), num_workers=2))"
    waits = f"{workers}\nimport time\ntime.sleep(99)"
    workspace.write("main.py", HEADER.format(device="cpu") + NEURON + waits + LOOP)
    limit = ["--time-limit", "2"] if ending == "time limit" else []
    command = [BIN / "leaklint", "--confirm", "--device", "cpu", *limit]
    family = set()
    options = {"cwd": workspace.folder, "env": clean_environment(), "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command, preexec_fn=as_on_a_terminal, **options) as process:
        while process.poll() is None and (
            limit or len(family) < 5
        ):  # three of leaklint's, two workers
            with contextlib.suppress(psutil.Error):
                family |= set(psutil.Process(process.pid).children(recursive=True))
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert process.returncode == (1 if limit else 130)
    assert len(family) >= 5
    assert [
        p for p in psutil.wait_procs(family, timeout=3)[1] if p.status() != psutil.STATUS_ZOMBIE
    ] == []
