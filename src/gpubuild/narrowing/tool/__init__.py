"""The text tool that narrows a source. It runs as a step, with the standard library alone."""
