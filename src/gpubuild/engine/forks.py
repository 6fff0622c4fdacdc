"""Keeps a build and a forked child out of each other's way.

Programs fork at any time, as a data loader does, and another thread may be building just then.
Only the forking thread lives on in the child, so a lock that another held is never released there.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable


def on_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`. Windows lacks it, and has to get as far as being refused."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def renew_property_locks() -> None:
    """Before Python 3.12 each `cached_property` has a lock, which all its instances share."""
    modules = [module for name, module in sys.modules.items() if name.startswith("gpubuild.")]
    values = [value for module in filter(None, modules) for value in vars(module).values()]
    for each in {value for value in values if isinstance(value, type)}:
        for attribute in vars(each).values():
            if isinstance(attribute, functools.cached_property) and "lock" in vars(attribute):
                vars(attribute)["lock"] = threading.RLock()
