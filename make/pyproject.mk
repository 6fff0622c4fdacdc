.PHONY: reference test-installers

# docs/configuration.md and the JSON schema, from the settings model.
reference: $(READY)
	$(BIN)/python -m gpubuild.pyproject.table.reference docs

# Isolated builds with pip, uv and build. They download build requirements.
test-installers: $(READY)
	$(PYTEST) -m slow tests/pyproject/shipping
