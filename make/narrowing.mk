# clang's syntax tree, which the narrower's index of torch's headers is compared with.
.PHONY: test-index

.toolchains/libclang:
	micromamba create -q -y -p $(abspath $@) -c conda-forge python=3.11 python-clang=19 clangxx=19

test-index: $(READY) .toolchains/libclang
	$(PYTEST) -m toolchains -s tests/narrowing/tool/test_against_clang.py

test-toolchains: .toolchains/libclang

.PHONY: test-generated

GENERATED_PROGRAMS ?= 500

# Random programs, narrowed and as written. CXX chooses the compiler.
test-generated: $(READY)
	PYTHONPATH=tests $(BIN)/python -m generated --count $(GENERATED_PROGRAMS)

.PHONY: verify-sources

# --verify on over a hundred sources of real projects, which takes about two CPU-hours.
# ARGS=--no-verify only narrows and compiles them; ARGS=--help lists the other options.
verify-sources: $(READY)
	PATH="$(BIN):$$PATH" $(BIN)/python benchmarks/verify_sources.py $(ARGS)
