# Each target makes the virtual environment first, with the CUDA extra where there is a GPU.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Two workers, each with one BLAS thread: BLAS threads that share a core spend their time spinning.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest tests -n 2 --dist worksteal -q

# nvidia-smi shows the newest CUDA that the driver runs.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Za-z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
GPU := $(if $(CUDA),$(if $(filter 11 12,$(CUDA)),cuda12,cuda13))

# Only CUDA 13 has nvcc in a wheel. It gets a folder of its own, where CuPy for CUDA 12 does not find it.
NVCC := $(if $(filter Linux,$(shell uname)),$(VENV)/nvcc/nvidia/cu13/bin/nvcc)

.PHONY: demo demo-cupy test test-slow test-cupy bytecode lint gpu-report

demo: $(VENV)/installed-base
	$(BIN)/python -m cupyengine run configs/quickstart.yaml

# The same through CuPy with no GPU, on the tests' stand-in for the driver. CARD=h100 makes it an H100.
CARD ?= t4
demo-cupy: $(VENV)/installed-dev
	$(BIN)/python -m tests.stand_in --card $(CARD) -- $(BIN)/python -m cupyengine run quickstart --set device=cuda

test: bytecode
	$(PYTEST)

test-slow: bytecode $(NVCC)
	$(if $(NVCC),CUDACXX=$(abspath $(NVCC))) $(PYTEST) -m slow

# Every test that takes the `device` fixture, through CuPy on the stand-in driver.
test-cupy: bytecode
	$(if $(GPU),@echo "There is a GPU here; make test and make test-slow run these on it.",$(PYTEST) -m stand_in)

# The tests start hundreds of processes. Where PYTHONDONTWRITEBYTECODE is set, each would compile the package.
bytecode: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q cupyengine tests/stand_in

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Uses a Python that is ready, so that it needs no network. ARGS="--device cpu" rehearses it.
READY = $(shell $(BIN)/python -c "import pytest_benchmark" 2>/dev/null && echo $(BIN)/python)
gpu-report:
	$(or $(READY),$(PYTHON)) -m scripts.gpu_report $(ARGS)

# Colab's Python has no ensurepip, so there its own pip puts pip into the environment.
$(BIN)/pip:
	test -x $(BIN)/python || $(PYTHON) -m venv --without-pip $(VENV)
	$(BIN)/python -m ensurepip --default-pip >/dev/null 2>&1 || $(PYTHON) -m pip --python $(BIN)/python install --quiet pip

$(VENV)/nvcc/nvidia/cu13/bin/nvcc: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --target $(VENV)/nvcc "cuda-toolkit[nvcc,cccl,cublas,curand]==13.*"

INSTALL := $(BIN)/python -m pip install --quiet --editable

$(VENV)/installed-base: pyproject.toml | $(BIN)/pip
	$(INSTALL) ".$(if $(GPU),[$(GPU)])"
	touch $@

# `dev` brings CuPy for CUDA 12, which cannot share an environment with CuPy for CUDA 13.
$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) ".[$(if $(GPU),$(GPU:%=%,test),dev)]"
	touch $@
