"""Builds an extension and loads it into this process. The drop-in's `load` uses it too."""

from __future__ import annotations

import importlib
from typing import Any

__all__ = ["load", "load_inline"]


def __getattr__(name: str) -> Any:
    # These need msgspec, which a Python that only borrows the drop-in may not have.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.api"), name)
