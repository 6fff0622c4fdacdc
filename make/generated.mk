.PHONY: test-generated

GENERATED_PROGRAMS ?= 500

# Random programs, narrowed and as written. CXX chooses the compiler.
test-generated: $(READY)
	PYTHONPATH=tests $(BIN)/python -m generated --count $(GENERATED_PROGRAMS)
