"""Runs the tests that need CUDA, with no network: run.py WHEELS [PYTEST ARGUMENTS].

They run in an environment of their own, which borrows this interpreter's torch and pytest.
"""

import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).absolute().parents[2]
ENVIRONMENT = ROOT / ".venv-gpu"
PYTHON = ENVIRONMENT / "bin/python"
#: Collecting the others would take more packages.
FILES = """gpu confirm/test_confirm.py confirm/test_confirm_kinds.py runtime/test_measurement.py
    rules/test_benchmark_programs.py rules/test_real_packages.py""".split()
HAS_A_GPU = "import sys, torch; sys.exit(not torch.cuda.is_available())"


def install(wheels):
    venv.create(ENVIRONMENT, clear=True, symlinks=True)
    (packages,) = ENVIRONMENT.glob("lib/python*/site-packages")
    specs = filter(None, map(importlib.util.find_spec, ("torch", "pytest", "triton")))
    borrowed = dict.fromkeys(str(Path(spec.origin).parents[1]) for spec in specs)
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    pip = next(wheel for wheel in wheels if wheel.name.startswith("pip-")) / "pip"
    command = [PYTHON, pip, "install", "--quiet", "--no-index", "--no-deps", "--ignore-installed"]
    subprocess.run([*command, *wheels], check=True)
    quiet = {**os.environ, "PYTHONWARNINGS": "ignore"}
    subprocess.run([*command, "--no-build-isolation", "--editable", ROOT], check=True, env=quiet)


def main(folder, *arguments):
    if "SIMULATED_GPUS" in os.environ:
        os.environ["PYTHONPATH"] = str(ROOT / "tests/simulation")
    if subprocess.run([sys.executable, "-c", HAS_A_GPU]).returncode:
        sys.exit(f"torch in {sys.executable} sees no GPU; `make rehearse-gpu` simulates one")
    if not (wheels := sorted(Path(folder).glob("*.whl"))):
        sys.exit(f"{folder} has no wheels; fill it with `make gpu-wheels` where there is a network")
    install(wheels)
    os.environ["LEAKLINT_TEST_PYTHON"] = str(PYTHON)  # or a `.venv` beside it would be chosen
    workers = ["-n", str(min(os.cpu_count(), len(FILES))), "--dist", "loadfile"]
    files = [ROOT / "tests" / name for name in FILES]
    command = [PYTHON, "-m", "pytest", "-m", "gpu", *workers, *files, *arguments]
    sys.exit(subprocess.run(command).returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
