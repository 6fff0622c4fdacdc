# The launcher under real build systems, and beside its peers. Needs micromamba.
.PHONY: test-launcher benchmark-launcher benchmark-launcher-overhead

WITH_BUILD_SYSTEMS := PATH="$(BIN):$(abspath .toolchains/build-systems)/bin:$$PATH"

.toolchains/build-systems:
	micromamba create -q -y -p $(abspath $@) -c conda-forge cmake ninja meson ccache sccache

.toolchains/scikit-build-core: | $(READY)
	$(BIN)/python -m pip install -q --target $@ scikit-build-core

test-toolchains: .toolchains/build-systems .toolchains/scikit-build-core

test-launcher: $(READY) .toolchains/build-systems .toolchains/scikit-build-core \
		.toolchains/cuda-12.9 .toolchains/cuda-13.5 .toolchains/libclang
	$(PYTEST) -m toolchains tests/launcher

# ARGS=--help lists the cases.
benchmark-launcher: $(READY) .toolchains/build-systems
	$(WITH_BUILD_SYSTEMS) $(BIN)/python benchmarks/launcher.py $(ARGS)

benchmark-launcher-overhead: $(READY) .toolchains/build-systems
	$(WITH_BUILD_SYSTEMS) $(BIN)/python benchmarks/launcher_overhead.py $(ARGS)
