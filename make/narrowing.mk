# clang's syntax tree, which the narrower's index of torch's headers is compared with.
.PHONY: test-index

.toolchains/libclang:
	micromamba create -q -y -p $(abspath $@) -c conda-forge python=3.11 python-clang=19 clangxx=19

test-index: $(READY) .toolchains/libclang
	$(PYTEST) -m toolchains -s tests/narrowing/test_against_clang.py

test-toolchains: .toolchains/libclang
