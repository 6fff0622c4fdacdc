.PHONY: test-wheels

.toolchains/actionlint:
	micromamba create -q -y -p $(abspath $@) -c conda-forge actionlint shellcheck jq

test-toolchains: .toolchains/actionlint

# `gpubuild wheels`, `index` and `generate-ci`, with twelve real wheels: about 20 GB.
test-wheels: $(READY) .toolchains/actionlint browser
	$(PYTEST) -m "" tests/wheels
