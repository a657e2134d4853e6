#!/usr/bin/env python3
"""What an experiment costs, as a ratio to one `import torch` in the same run."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from leaklint.cli.main import main as leaklint
from leaklint.confirm.child import Interpreter


def timed(action, *arguments):
    started = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - started, result


def main():
    imports = [timed(subprocess.run, [sys.executable, "-c", "import torch"])[0] for _ in range(5)]
    experiments, run = [], Interpreter.run

    def timed_run(*arguments):
        seconds, events = timed(run, *arguments)
        experiments.append(seconds)
        return events

    Interpreter.run = timed_run
    scripts = sorted(map(str, Path(__file__).parent.glob("programs/*/leaky.py")))
    leaklint(["--isolated", "--confirm", "--output-format", "concise", *scripts])
    ratio = statistics.median(experiments) / statistics.median(imports)
    print(f"experiments={len(experiments)} median_over_import_torch={ratio:.2f}")


if __name__ == "__main__":
    main()
