# Each target installs what it needs into $(VENV) first. BUILD.md describes them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadgroup

# Compiling only the modules that get imported halves the time of an install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs test-manual dist test-dist test-peers bench

demo: $(VENV)/has-examples
	$(BIN)/python examples/digits.py

test: $(VENV)/has-dev
	$(PYTEST) $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict

test-manual: $(VENV)/has-docs
	$(PYTEST) tests/manual/test_manual.py $(ARGS)

dist: $(VENV)/has-docs
	$(BIN)/uv build

test-dist: $(VENV)/has-docs
	$(PYTEST) tests/manual/test_distributions.py $(ARGS)

test-peers: $(VENV)/has-peers
	$(PYTEST) tests/peers $(ARGS)

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp file for each extra of pyproject.toml.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	@echo "Installing jaxdist[$*] into $(VENV) ..."
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
