"""Kernels that are compiled at their first use. docs/architecture.md follows one through."""
