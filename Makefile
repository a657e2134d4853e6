PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
WHEELS ?= .whl
WHEELS_PYTHON ?= 3.12
NEURONS := .venv/lib/python*/site-packages/snntorch/_neurons
# The tests of installing, other tools, the kernel's guards, simulated accelerators and watched jobs.
INTEGRATION := tests/cli/test_install.py tests/cli/test_adoption.py tests/runtime/test_guards.py \
	tests/confirm/test_devices.py tests/runtime/test_watched_devices.py tests/watch

.PHONY: demo test test-integration compiled test-frameworks test-probe test-gpu rehearse-gpu gpu-wheels lint docs bench

# Finds the leaks in the released snnTorch, runs the code, and shows the growth.
# Findings give status 1, which here is success.
demo: .venv/.packages
	$(BIN)/leaklint --confirm --select LK101,LK201 \
		$(NEURONS)/neurons.py $(NEURONS)/leaky.py; \
		test $$? -eq 1

test: lint compiled
	$(BIN)/pytest -n 2 --dist loadfile $(addprefix --ignore=,$(INTEGRATION))

test-integration: compiled
	$(BIN)/pytest -n 2 --dist loadfile $(INTEGRATION)

# Where Python is told to write no bytecode, each of a thousand runs would compile leaklint again.
compiled: .venv/.packages
	$(BIN)/python -m compileall -q leaklint rules

# TensorFlow and JAX take over 2 GB, in an environment of their own that has no torch.
test-frameworks: .venv/.installed .venv-frameworks/.installed
	LEAKLINT_TEST_FRAMEWORKS=.venv-frameworks $(BIN)/pytest tests/frameworks

# For a machine that has only Python, torch and pytest, and the wheels that `gpu-wheels` fetches.
test-gpu:
	$(PYTHON) tests/gpu/run.py $(WHEELS)

rehearse-gpu:
	SIMULATED_GPUS=80000,80000 $(PYTHON) tests/gpu/run.py $(WHEELS)

gpu-wheels:
	$(PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --python-version $(WHEELS_PYTHON) \
		$(foreach glibc,17 24 27 28,--platform manylinux_2_$(glibc)_x86_64) \
		--platform manylinux2014_x86_64 --dest $(WHEELS) --requirement tests/gpu/wheels.txt

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.installed
	$(BIN)/python docs/make_rules_page.py

bench: .venv/.installed .venv-peers/.installed
	$(BIN)/python -B benchmarks/speed.py

# TorchFix pins an old libcst, so it lives apart.
.venv-peers/.installed:
	$(PYTHON) -m venv .venv-peers/current
	$(PYTHON) -m venv .venv-peers/torchfix
	.venv-peers/current/bin/python -m pip install --quiet torch-preflight==0.5.0 flake8-bugbear ruff
	.venv-peers/torchfix/bin/python -m pip install --quiet torchfix==0.7.0
	touch $@

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv-frameworks/.installed:
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/python -m pip install --quiet \
		tensorflow-cpu==2.22.0 keras==3.16.0 jax==0.10.2 flax==0.12.8 matplotlib==3.11.2
	touch $@

# Real packages with real leaks, and the libraries that tests/models holds the models against.
# SpikingJelly's own dependencies would replace torch, and Lightning needs none that is not here.
# The tests import little of the libraries, so compiling them would cost more than it saves.
.venv/.packages: .venv/.installed Makefile
	$(INSTALL) snntorch==0.9.1 scipy tensorboard tqdm
	$(INSTALL) --no-compile torch==2.13.0 accelerate==1.16.0 diffusers==0.43.0 einops==0.8.2 \
		fastapi==0.168.5 flask==3.1.3 mlflow-skinny==3.19.0 peft==0.22.0 torchmetrics==1.9.0 \
		transformers==5.27.1 wandb==0.32.0
	$(INSTALL) --no-compile --no-deps pytorch-lightning==2.6.6 spikingjelly==0.0.0.0.14
	touch $@

# The probe under any interpreter. With SPAWN=1 nothing forks, as on macOS and Windows:
#   make test-probe PROBE_PYTHON=path/to/python
test-probe: .venv/.installed
	LEAKLINT_TEST_PYTHON=$(PROBE_PYTHON) $(if $(SPAWN),SIMULATED_SPAWN=1) $(BIN)/pytest -n 2 --dist loadfile \
		tests/confirm/test_confirm.py tests/confirm/test_confirm_kinds.py \
		$(if $(SPAWN),tests/confirm/test_clearing.py,tests/runtime/test_guards.py)
