# Each target builds the environment that it needs. Choose another with PYTHON= and VENV=.
PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
EXTRAS ?= test,lint
BIN := $(VENV)/bin
# Packages are installed without bytecode, so each must be free to write what it uses.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: figures test test-slow test-engine lint

figures: $(VENV)/installed
	$(BIN)/clipsgd reproduce synthetic --out build/figures

test: $(VENV)/installed
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not slow" $(TESTS)

test-slow: $(VENV)/installed
	$(BIN)/pytest $(PYTEST_FLAGS) -m slow $(TESTS)

test-engine: $(VENV)/installed
	$(BIN)/pytest $(PYTEST_FLAGS) $(ENGINE_TESTS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

PYTEST_FLAGS ?= -q -n auto --dist loadfile
# What leans most on a version of JAX, optax or pyarrow, and one job of each kind.
ENGINE_TESTS := tests/test_kernels.py tests/test_context.py tests/test_smoke.py \
	tests/engine/test_lanes.py tests/engine/test_program_cache.py \
	tests/engine/test_reductions.py tests/core/test_derivatives.py \
	tests/core/test_transformation.py tests/io tests/data

$(VENV)/installed: pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile $(addprefix --constraint ,$(CONSTRAINTS)) --editable ".[$(EXTRAS)]"
	touch $@
