"""Reads the `[tool.gpubuild]` table, and turns it into the model."""
