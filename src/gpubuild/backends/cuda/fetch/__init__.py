"""Fetching a CUDA compiler, and a host compiler for it, into the user's data folder."""
