.PHONY: test-compatibility record-release

# Holds gpubuild to the names and formats of every recorded release. `make test` runs these too.
test-compatibility: $(READY)
	$(PYTEST) tests/compatibility

# Adds tests/compatibility/releases/NAME, from a checkout of that release. The samples name the
# folders of PYTHON and of the nvcc on PATH, so use the system's.
record-release:
	$(if $(and $(CHECKOUT),$(NAME)),,$(error usage: make $@ CHECKOUT=FOLDER NAME=RELEASE))
	PYTHONPATH=tests $(PYTHON) -m compatibility.record "$(CHECKOUT)" "$(NAME)"
