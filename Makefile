# Each target installs what it needs into $(VENV) first. BUILD.md describes them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
JAX ?= $(if $(shell command -v nvidia-smi),jax[cuda13],jax)
# Which cases a sampled test takes. It moves on with each commit.
SAMPLE ?= 0$(shell git rev-list --count HEAD 2>/dev/null)
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 16 --dist loadgroup --sample $(SAMPLE)
CMAKE := PATH="$(abspath $(BIN)):$$PATH" cmake
CMAKE_OPTIONS := -DJAXDIST_DEVELOP=ON -DPython_EXECUTABLE=$(abspath $(BIN))/python

# Compiling only the modules that get imported halves the time of an install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo native test test-quick test-optimized test-sanitized test-zoo lint docs test-manual dist
.PHONY: test-dist test-all-of-jax test-peers bench bench-h100 bench-serving bench-sizes

demo: $(VENV)/has-examples
	$(BIN)/python examples/digits.py

native: $(VENV)/has-dev
	$(CMAKE) -B build/native $(CMAKE_OPTIONS)
	$(CMAKE) --build build/native --parallel 2
	$(CMAKE) --install build/native --prefix .

test: $(VENV)/has-dev native
	$(PYTEST) --quick --optimize-every 10 $(ARGS)

test-quick: $(VENV)/has-dev native
	$(PYTEST) --quick --every 31 $(ARGS)

test-optimized: $(VENV)/has-dev native
	$(PYTEST) $(ARGS)

test-sanitized: $(VENV)/has-dev
	$(CMAKE) -B build/sanitized $(CMAKE_OPTIONS) -DJAXDIST_SANITIZE=ON
	$(CMAKE) --build build/sanitized --parallel 2
	JAXDIST_TEST_KERNELS=build/sanitized ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	$(BIN)/python -m pytest -q --quick -s --sample $(SAMPLE) \
	    tests/native --ignore tests/native/test_loader.py

test-all-of-jax: $(VENV)/has-dev
	JAXDIST_THOROUGH=1 $(BIN)/python -m pytest -q -n auto --quick tests/shapes/all_of_jax $(ARGS)

test-zoo: $(VENV)/has-zoo
	$(PYTEST) --quick tests/zoo $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror jaxdist/_native/*.cc jaxdist/_native/*.h

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict

test-manual: $(VENV)/has-docs
	$(PYTEST) tests/manual/test_manual.py $(ARGS)

dist: $(VENV)/has-docs
	$(BIN)/uv build

test-dist: $(VENV)/has-docs
	$(PYTEST) tests/manual/test_distributions.py $(ARGS)

test-peers: $(VENV)/has-peers native
	$(PYTEST) tests/peers $(ARGS)

bench: $(VENV)/has-bench native
	$(BIN)/python -m benchmarks $(ARGS)

bench-h100: $(VENV)/cuda-compiler
	PYTHONPATH=$< $(BIN)/python -m benchmarks.h100 $(ARGS)

bench-serving: $(VENV)/has-zoo
	$(BIN)/python -m benchmarks.serving

bench-sizes: $(VENV)/has-bench native
	$(BIN)/python -m benchmarks.sizes $(ARGS)

# Outside site-packages, or every process would try to open a GPU.
$(VENV)/cuda-compiler: $(VENV)/has-dev
	version=$$($(BIN)/python -c "import jaxlib; print(jaxlib.__version__)") && \
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --upgrade --target $@ \
	    jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version nvidia-cuda-nvcc-cu12
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp file for each extra of pyproject.toml. The kernels are built once, by `make native`.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	@echo "Installing jaxdist[$*] into $(VENV) ..."
	$(BIN)/python -m pip install --quiet --no-compile --config-settings=wheel.cmake=false \
	    --editable ".[$*]" "$(JAX)"
	touch $@
