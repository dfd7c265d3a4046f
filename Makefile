# Each target builds the environment that it needs. Choose another with PYTHON= and VENV=.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: figures test test-slow lint

figures: $(VENV)/installed
	$(BIN)/clipsgd reproduce synthetic --out results/paper

test: $(VENV)/installed
	$(BIN)/pytest $(PYTEST_FLAGS) $(addprefix --ignore=,$(SLOW_TESTS)) $(TESTS)

test-slow: $(VENV)/installed
	$(BIN)/pytest $(PYTEST_FLAGS) $(SLOW_TESTS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

PYTEST_FLAGS ?= -q -n auto --dist loadfile
# The figures, the manual's examples, the command's restarts, what earlier releases stored,
# and the work with river and Dask.
SLOW_TESTS := tests/release tests/test_docs.py tests/cli/test_walkthrough.py tests/experiments \
	tests/evaluation/test_scoreboard.py tests/cli/test_restarts.py \
	tests/test_river.py tests/test_dask.py

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test,lint]"
	touch $@
