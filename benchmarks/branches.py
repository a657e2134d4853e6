#!/usr/bin/env python3
"""How the time to check one function grows with its separate `if`s, as a ratio within one run."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

START = """\
import torch
def train(loader, flags):
    model, kept, total, other = torch.nn.Linear(4, 4), [], 0, 0
    for batch in loader:
        loss = model(batch).sum()
"""
END = "        kept.append(loss)\n        print(total, other)\n"
BRANCHES = {
    "unrelated": "other = {n}",
    "reads": "print(loss)",
    "early_exits": "continue",
    "own_variables": "value{n} = model(batch)",
    "counts": "other += 1",
    "rebinds": "loss = loss * {n}",
    "sums": "total += loss",
    "appends": "kept.append(loss)",
}


def seconds(branch, count, folder):
    lines = (f"        if flags[{n}]:\n            {branch.format(n=n)}\n" for n in range(count))
    file = Path(folder, "train.py")
    file.write_text(START + "".join(lines) + END)
    command = [sys.executable, "-m", "leaklint", "--isolated", "--no-cache", str(file)]
    started = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 1:
        sys.exit(f"the leak was not found after {count} of `{branch}`: {result.stderr}")
    return time.perf_counter() - started


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or BRANCHES:
            few, many = (seconds(BRANCHES[name], count, folder) for count in (300, 3000))
            print(f"{name}: {few:.2f} s for 300, {many:.2f} s for 3,000, ratio={many / few:.1f}")


if __name__ == "__main__":
    main()
