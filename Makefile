# Each target installs what it needs into $(VENV) first. BUILD.md describes them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadgroup

# Compiling only the modules that get imported halves the time of an install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-optimized test-zoo lint docs test-manual dist test-dist test-peers
.PHONY: bench bench-h100 bench-serving

demo: $(VENV)/has-examples
	$(BIN)/python examples/digits.py

test: $(VENV)/has-dev
	$(PYTEST) --quick $(ARGS)

test-optimized: $(VENV)/has-dev
	$(PYTEST) $(ARGS)

test-zoo: $(VENV)/has-zoo
	$(PYTEST) --quick tests/zoo $(ARGS)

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

bench-h100: $(VENV)/cuda-compiler
	PYTHONPATH=$< $(BIN)/python -m benchmarks.h100 $(ARGS)

bench-serving: $(VENV)/has-zoo
	$(BIN)/python -m benchmarks.serving

# Outside site-packages, or every process would try to open a GPU.
$(VENV)/cuda-compiler: $(VENV)/has-dev
	version=$$($(BIN)/python -c "import jaxlib; print(jaxlib.__version__)") && \
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --upgrade --target $@ \
	    jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version nvidia-cuda-nvcc-cu12
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp file for each extra of pyproject.toml.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	@echo "Installing jaxdist[$*] into $(VENV) ..."
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
