"""Wheels and source distributions."""
