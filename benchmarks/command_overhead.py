#!/usr/bin/env python3
"""What watching a job costs in time and memory: `--confirm -- COMMAND`, Memray and tracemalloc.

Each figure is the median ratio to the same job run plainly at the same time, on another core, which
cancels a machine's changes of speed. The time is that of the whole command. Memray must be installed.
Names on the command line choose among the jobs.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SCRIPT = """\
import resource
import torch
from torch import nn

torch.set_num_threads(1)
{before}
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(256, 256), torch.randint(10, (256,))
total = 0
for step in range(6_000):
    loss = nn.functional.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    {record}
print("peak", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
JOBS = {
    "flat": SCRIPT.format(before="", record="total += loss.item()"),
    "leaking": SCRIPT.format(before="", record="total += loss"),
    "five_million_objects": SCRIPT.format(
        before="records = [[str(n)] for n in range(2_500_000)]", record="total += loss.item()"
    ),
}
PLAIN = [sys.executable, "train.py"]
WATCHERS = {
    "leaklint": [sys.executable, "-m", "leaklint", "--confirm", "--", *PLAIN],
    "memray": [sys.executable, "-m", "memray", "run", "-qf", "-o", "memray.bin", "train.py"],
    "tracemalloc": [sys.executable, "-X", "tracemalloc", "train.py"],
}
ROUNDS = {"leaklint": 3, "memray": 1, "tracemalloc": 1}


def cost(command, folder):
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return time.perf_counter() - started, int(done.stdout.partition("peak")[2].split()[0])


def main():
    for name in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "train.py").write_text(JOBS[name])
            ratios = {watcher: [] for watcher in WATCHERS}
            for watcher in (watcher for watcher in WATCHERS for _ in range(ROUNDS[watcher])):
                with ThreadPoolExecutor() as pool:
                    plain, watched = pool.map(cost, (PLAIN, WATCHERS[watcher]), [folder] * 2)
                ratios[watcher].append((watched[0] / plain[0], watched[1] / plain[1]))
            figures = (
                f"{watcher}: time {statistics.median(t for t, _ in found):.3f}, "
                f"memory {statistics.median(m for _, m in found):.3f}"
                for watcher, found in ratios.items()
            )
            print(f"{name} ({plain[0]:.0f} s): {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
