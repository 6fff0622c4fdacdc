# Follows every `fix:` line. Some install packages into throwaway environments, from PyPI and
# conda-forge, and some need the other toolchains.
.PHONY: test-advice
test-advice: $(READY) $(addprefix .toolchains/,cuda-12.0 cuda-12.9 gcc-13)
test-advice: $(foreach name,glibc-2.41 llvm rocm oneapi,.toolchains/$(name)/.ready)
	$(PYTEST) -m "" tests/advice
