"""A stand-in for torch, whose version stays the same whichever torch is installed."""

from types import SimpleNamespace

from . import version

__version__ = version.__version__
ops = SimpleNamespace(loaded_libraries=set())
