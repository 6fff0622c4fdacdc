PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
TORCH ?= torch==2.14.1
READY := $(VENV)/.ready
RUNTIME := src/gpubuild/backends/cuda/on_demand/runtime
PYTEST := PATH="$(BIN):$$PATH" $(BIN)/python -m pytest

.PHONY: setup demo test lint test-slow test-toolchains test-projects

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --upgrade pip
	$(BIN)/python -m pip install -q "$(TORCH)" -e ".[dev,cuda13]"
	touch $@

demo: $(READY)
	$(BIN)/gpubuild compile examples/demo/saxpy.cu --binding torch --arch 7.5+PTX -o build/saxpy.so
	PYTHONPATH=build $(BIN)/python examples/demo/use.py

test: $(READY)
	$(PYTEST) -n 2 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(RUNTIME)/*.cpp $(RUNTIME)/*.h
	$(BIN)/clang-tidy --quiet $(RUNTIME)/*.cpp -- -std=c++17 -Wall -Wextra \
		-isystem $(wildcard $(VENV)/lib/python*/site-packages/nvidia/cu13/include)

test-slow: $(READY)
	$(PYTEST) -m slow

# Other CUDA releases and host compilers. Needs micromamba.
.toolchains/cuda-12.9:
	micromamba create -q -y -p $(abspath $@) -c conda-forge \
		cuda-nvcc=12.9 cuda-cudart-dev cuda-version=12.9 libcufft-static libcufft-dev

.toolchains/cuda-13.5: | $(READY)
	$(BIN)/python -m pip install -q --target $@ 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,culibos]==13.5.*'

test-toolchains: $(READY) .toolchains/cuda-12.9 .toolchains/cuda-13.5
	$(PYTEST) -m toolchains

test-projects: $(READY)
	$(PYTEST) -m projects

include $(wildcard make/*.mk)
