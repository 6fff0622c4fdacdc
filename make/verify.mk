.PHONY: verify-sources

# --verify on over a hundred sources of real projects, which takes about two CPU-hours.
# ARGS=--no-verify only narrows and compiles them; ARGS=--help lists the other options.
verify-sources: $(READY)
	PATH="$(BIN):$$PATH" $(BIN)/python benchmarks/verify_sources.py $(ARGS)
