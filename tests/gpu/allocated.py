"""Prints what an iteration of a script's last loop adds to `torch.cuda.memory_allocated()`.

    allocated.py SCRIPT collect|keep

It shares no code with leaklint. With `keep`, the cycle collector never runs.
"""

import gc
import sys
from pathlib import Path

import torch

WARM_UP = 2
script, collection = sys.argv[1:]
levels = []


def read_the_allocator():
    if collection == "collect":
        gc.collect()
    levels.append(torch.cuda.memory_allocated())


gc.disable()
source = Path(script).read_text().rstrip() + "\n    read_the_allocator()\n"
names = {"__name__": "__main__", "read_the_allocator": read_the_allocator}
exec(compile(source, script, "exec"), names)
print(round((levels[-1] - levels[WARM_UP]) / (len(levels) - 1 - WARM_UP)))
