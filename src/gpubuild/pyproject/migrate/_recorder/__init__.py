"""Runs ./setup.py up to its call of setup(), and records what it asked for, without building.

`gpubuild migrate` runs this package with the project's own Python, so it imports nothing from
gpubuild. `recording.py` is the other end.
"""
