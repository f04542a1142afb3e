# Each target makes the virtual environment first, with the CUDA extra where there is a GPU.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Two workers, each with one BLAS thread: BLAS threads that share a core spend their time spinning.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest tests -n 2 -q

# nvidia-smi shows the newest CUDA that the driver runs.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Za-z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
GPU := $(if $(CUDA),$(if $(filter 11 12,$(CUDA)),cuda12,cuda13))

.PHONY: demo test test-slow lint gpu-report

demo: $(VENV)/installed-base
	$(BIN)/python -m cupyengine run configs/quickstart.yaml

test: $(VENV)/installed-dev
	$(PYTEST)

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Uses the Python that is there, so that it needs no network. ARGS="--device cpu" rehearses it.
gpu-report:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m scripts.gpu_report $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(GPU),[$(GPU)])"
	touch $@

# `dev` brings CuPy for CUDA 12, which cannot share an environment with CuPy for CUDA 13.
$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(if $(GPU),$(GPU:%=%,test),dev)]"
	touch $@
