PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
UV := .uv/bin/uv
# The interpreter of `test-gpu`. Set it to use an existing PyTorch environment and install nothing.
GPU_PYTHON ?= $(BIN)/python

.PHONY: install demo test test-slow test-wheel test-gpu lint bench docs pins

install: $(READY)

# Created from outside the checkout, where a version manager does not apply .python-version.
$(UV):
	cd / && $(PYTHON) -m venv '$(CURDIR)/.uv'
	.uv/bin/python -m pip install --quiet --only-binary :all: uv

# autograd-gamma, which the test oracle dcurves needs, is pure Python and has no wheel.
$(READY): pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --only-binary :all: --no-binary prodromal --no-binary autograd-gamma --constraints constraints.txt --editable '.[dev]'
	touch $@

pins: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --no-annotate --custom-compile-command 'make pins' --extra dev pyproject.toml -o constraints.txt

demo: $(READY)
	$(BIN)/prodromal demo

test test-slow: export CUDA_VISIBLE_DEVICES :=

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

test-slow: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow

test-wheel: $(READY)
	$(BIN)/pytest -m wheel

bench: $(READY)
	$(BIN)/python benchmarks/bench.py

docs: $(READY)
	$(BIN)/python docs/generate_reference.py

test-gpu: export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),$(READY))
	$(GPU_PYTHON) -c 'import torch; assert torch.cuda.is_available(), "PyTorch sees no GPU"'
	$(GPU_PYTHON) -m pytest tests/methods/jsrl/test_cuda.py tests/methods/jsrl/test_networks.py -k cuda
	$(GPU_PYTHON) benchmarks/jsrl_speed.py --device cuda

# The modules with branches for Windows or macOS, without their imports.
PLATFORM_CHECK := --follow-imports skip --no-warn-unused-ignores --cache-dir /dev/null \
	src/prodromal/execution $(addprefix src/prodromal/files/,atomic_write.py locks.py temporary_directories.py)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 $(PLATFORM_CHECK)
	$(BIN)/mypy --platform darwin $(PLATFORM_CHECK)
	$(BIN)/lint-imports
