"""Time leaklint beside libcst's bare parse and its peers, on the same files, in one run.

    speed.py [--peers FOLDER] [--only torch|transformers]

`make bench` installs the peers. Each figure is a ratio of two measurements from this run.
"""

import argparse
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from score import unpacked

BIN = Path(sys.executable).parent
PARSE = """
import libcst, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    libcst.parse_module(path.read_bytes())
"""
SUBSET_LINES = 25_000
MIB = 2**20


@dataclass
class Timing:
    wall: float
    cpu: float
    peak: int
    output: bytes


def timed(*command: object) -> Timing:
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    before, started, peak = os.times(), time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(
            [str(word) for word in command], stdout=output, stderr=subprocess.PIPE, env=environment
        )
        while True:
            try:
                errors = process.communicate(timeout=0.5)[1]
                break
            except subprocess.TimeoutExpired:
                peak = max(peak, resident(process))
        wall, after = time.perf_counter() - started, os.times()
        if process.returncode > 1:
            sys.exit(f"{command[0]} exited with {process.returncode}: {errors.decode()[-500:]}")
        output.seek(0)
        return Timing(wall, sum(after[2:4]) - sum(before[2:4]), peak, output.read())


def resident(process: psutil.Process) -> int:
    """Pages that forks share count once for each, so this is an upper bound."""
    try:
        return sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
    except psutil.Error:
        return 0


def copied(files: list[Path], source: Path, target: Path) -> Path:
    for file in files:
        (target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target / file.relative_to(source))
    return target


def line_count(file: Path) -> int:
    return file.read_bytes().count(b"\n")


def edit(file: Path) -> None:
    with file.open("a") as opened:
        opened.write(f"\nEDITED = {time.time_ns()}\n")


class Corpus:
    def __init__(self, source: Path, scratch: Path) -> None:
        self.scratch = scratch
        self.tree = copied(list(source.rglob("*.py")), source, scratch / "whole" / source.name)
        self.files = sorted(self.tree.rglob("*.py"))
        time.sleep(2)  # the word index does not trust the times of files that have just been made

    def leaklint(self, cache: str, *arguments: object) -> Timing:
        flags = ["--isolated", "--output-format", "json", "--cache-dir", self.scratch / cache]
        return timed(BIN / "leaklint", *flags, *arguments)

    def whole(self) -> None:
        parse = timed(sys.executable, "-c", PARSE, self.tree)
        one = self.leaklint("one", "--jobs", 1, self.tree)
        two = self.leaklint("two", "--jobs", 2, self.tree)
        warm = self.leaklint("two", self.tree)
        assert one.output == two.output == warm.output, "the findings differ"
        show("bare libcst parse", parse)
        show("cold, one core", one, f"{one.cpu / parse.cpu:.2f} of the parse's CPU time")
        show("cold, two cores", two, f"{two.cpu / parse.cpu:.2f} of it; {one.wall / two.wall:.2f} times as fast")
        show("warm", warm, f"1/{two.wall / warm.wall:.0f} of cold on two cores")
        tenth = self.leaklint("tenth", "--jobs", 1, *self.files[::10])
        show("every tenth file, cold", tenth, f"all files take {one.wall / tenth.wall:.1f} times as long")
        self.edits(two)

    def edits(self, cold: Timing) -> None:
        """Nine files of about 300 lines, from all over the tree. The median counts."""
        sized = [file for file in self.files if 270 <= line_count(file) <= 330]
        whole, single, baseline = [], [], []
        for file in sized[:: len(sized) // 9][:9]:
            edit(file)
            whole.append(self.leaklint("two", self.tree).wall)
            edit(file)
            single.append(self.leaklint("two", file).wall)
            baseline.append(timed(sys.executable, "-c", "import libcst").wall)
        after, alone, imported = map(statistics.median, (whole, single, baseline))
        print(f"{'after one edit':26}{after:7.2f} s  1/{cold.wall / after:.0f} of cold; slowest {max(whole):.2f} s")
        print(f"{'one edited file':26}{alone:7.2f} s  {alone / imported:.2f} of `import libcst`; slowest {max(single):.2f} s")

    def subset(self, peers: Path) -> None:
        """Neighbouring files from the middle of the tree, copied out, on one core."""
        chosen, lines = [], 0
        for file in self.files[len(self.files) // 2 :]:
            if lines < SUBSET_LINES:
                chosen.append(file)
                lines += line_count(file)
        folder = copied(chosen, self.tree, self.scratch / "subset" / self.tree.name)
        (folder / "__init__.py").touch()
        print(f"a subset of {len(chosen)} files and {lines:,} lines")
        ours = self.leaklint("subset", "--jobs", 1, folder)
        show("leaklint, cold", ours)
        unscreened = self.leaklint("subset", "--jobs", 1, "--no-screen", folder)
        assert unscreened.output == ours.output, "the screen changes the findings"
        show("leaklint --no-screen", unscreened, f"{unscreened.wall / ours.wall:.1f} times as long")
        os.environ["LEAKLINT_CACHE_DIR"] = str(self.scratch / "flake8")
        flake8 = ["--isolated", "--jobs", 1, "--select"]
        others = {
            "leaklint under flake8": [BIN / "flake8", *flake8, "LK"],
            "bare libcst parse": [sys.executable, "-c", PARSE],
            "torch-preflight": [peers / "current/bin/torch-preflight", "check", "--jobs", 1],
            "TorchFix": [peers / "torchfix/bin/torchfix", "--jobs", 1],
            "flake8 with bugbear": [peers / "current/bin/flake8", *flake8, "B"],
            "Ruff": [peers / "current/bin/ruff", "check", "--isolated", "--no-cache", "--select", "B"],
        }
        for name, command in others.items():
            if Path(command[0]).exists():
                result = timed(*command, folder)
                show(name, result, f"{result.wall / ours.wall:.2f} times as long")


def show(name: str, timing: Timing, ratio: str = "") -> None:
    memory = f"{timing.peak // MIB:5} MiB" if timing.peak else " " * 9
    print(f"{name:26}{timing.wall:7.2f} s  {timing.cpu:7.2f} s CPU {memory}  {ratio}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--only", choices=("torch", "transformers"))
    options = parser.parse_args()
    pins = dict(pin.split("==") for pin in (Path(__file__).parent / "libraries.txt").read_text().split())
    timed(BIN / "leaklint", "--list-rules")  # so that its bytecode is compiled
    for name in [options.only] if options.only else ["torch", "transformers"]:
        if name == "torch":
            source = Path(importlib.util.find_spec("torch").origin).parent
        else:
            source = unpacked(name, pins[name]) / name
        with tempfile.TemporaryDirectory() as scratch:
            corpus = Corpus(source, Path(scratch))
            print(f"\n{name}: {len(corpus.files):,} files, {sum(map(line_count, corpus.files)):,} lines")
            corpus.whole()
            corpus.subset(options.peers.absolute())


if __name__ == "__main__":
    main()
