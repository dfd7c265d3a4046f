# Each target builds the environment that it needs. Choose another with PYTHON= and VENV=.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: figures test lint

figures: $(VENV)/installed
	$(BIN)/clipsgd reproduce synthetic --out results

test: $(VENV)/installed
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

PYTEST_FLAGS ?= -q -n auto --dist loadfile

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test,lint]"
	touch $@
