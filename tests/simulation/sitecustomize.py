"""On PYTHONPATH, makes each Python process believe in another machine.

SIMULATED_GPUS            the free MiB of each accelerator, such as "0,8000"
SIMULATED_KIND            "cuda", which is the default, "rocm" or "mps"
SIMULATED_IMPORT_SECONDS  how much longer an experiment takes to import torch
SIMULATED_SPAWN           a system that has no kernel guard, and that spawns where Linux forks
"""

import importlib.machinery
import os
import sys
import time

IS_THE_PROBE = any(word.endswith("launch.py") for word in getattr(sys, "orig_argv", ()))


def leave_linux():
    import sysconfig

    sysconfig.get_config_vars()  # its file is named after the platform
    sys.platform = "simulated"


def after_torch():
    if "SIMULATED_GPUS" in os.environ:
        import simulated_gpus

        simulated_gpus.install()
    if IS_THE_PROBE and "run" in sys.orig_argv:
        time.sleep(float(os.environ.get("SIMULATED_IMPORT_SECONDS", 0)))
    if IS_THE_PROBE and "SIMULATED_SPAWN" in os.environ:
        leave_linux()


def exec_module(loader, module, plain=importlib.machinery.SourceFileLoader.exec_module):
    plain(loader, module)
    if module.__name__ == "torch":
        after_torch()


importlib.machinery.SourceFileLoader.exec_module = exec_module
if "SIMULATED_SPAWN" in os.environ:
    from multiprocessing import context

    context._default_context._default_context = context._concrete_contexts["spawn"]
    if IS_THE_PROBE and "find-guard" in sys.orig_argv:
        leave_linux()
