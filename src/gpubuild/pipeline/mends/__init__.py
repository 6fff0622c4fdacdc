"""Exact fixes for old code, applied through flags after the error that calls for them."""
