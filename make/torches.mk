# Other releases of torch, each in an environment of its own: about 40 GB. Needs micromamba.
.PHONY: test-torches
TORCH_RELEASES := 2.4 2.6 2.8 2.11 2.16

# ninja is for torch's own builder, which the tests and benchmarks compare with.
.toolchains/torch-2.%/.ready: | $(READY)
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install -q --python $(@D) 'torch==2.$*.*' setuptools numpy ninja
	touch $@

# The development environment already has this release.
.toolchains/torch-2.14/.ready: | $(READY)
	mkdir -p .toolchains
	ln -sfn $(abspath $(VENV)) $(@D)

# The variable lets the solver choose a CUDA build on a machine with no driver.
.toolchains/torch-conda/.ready:
	CONDA_OVERRIDE_CUDA=12.9 micromamba create -q -y -p $(abspath $(@D)) -c conda-forge \
		'pytorch=2.10.0=cuda129*' setuptools cuda-nvcc cuda-cudart-dev \
		libcublas-dev libcusolver-dev libcusparse-dev
	touch $@

# Up to 2.10 torch's wheels are for CUDA 12. The later ones use the development environment's nvcc.
test-torches: $(READY) .toolchains/cuda-12.9 \
		$(foreach name,$(TORCH_RELEASES) 2.14 conda,.toolchains/torch-$(name)/.ready)
	$(PYTEST) -m torches tests/torches
