.PHONY: test-pythons

# Targets other than the Python that runs gpubuild. Needs micromamba.
PYTHONS := $(addprefix .toolchains/python-,3.8 3.9 3.10)

$(PYTHONS): .toolchains/python-%:
	micromamba create -q -y -p $(abspath $@) -c conda-forge python=$*

.toolchains/python-3.14t:
	micromamba create -q -y -p $(abspath $@) -c conda-forge python-freethreading=3.14 pip

test-toolchains: $(PYTHONS) .toolchains/python-3.14t

test-pythons: $(READY) $(PYTHONS) .toolchains/python-3.14t
	$(PYTEST) -m toolchains tests/inject
