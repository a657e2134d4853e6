#!/usr/bin/env python3
"""How much longer a leaking training loop takes under `--confirm -- COMMAND`, in the same run."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = """\
import time
import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(256, 256), torch.randint(10, (256,))
total, started = 0, time.process_time()
for step in range(10_000):
    loss = nn.functional.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss
print(time.process_time() - started)
"""


def main():
    plain = [sys.executable, "train.py"]
    watched = [sys.executable, "-m", "leaklint", "--confirm", "--", *plain]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(SCRIPT)

        def seconds(command):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            return float(done.stdout.split()[0])

        ratios = [seconds(watched) / seconds(plain) for _ in range(3)]
    print(f"loop_time_ratio={statistics.median(ratios):.2f} runs={[round(r, 2) for r in ratios]}")


if __name__ == "__main__":
    main()
