"""Sizes far above real use. Beyond them a build is refused at once."""

MAX_BYTES = 1 << 20  # of pyproject.toml
MAX_OUTPUTS = 1000
MAX_SOURCES = 20_000
