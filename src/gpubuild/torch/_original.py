"""torch's own builder, for what the drop-in leaves to it."""

from __future__ import annotations

import functools
import importlib.util
import sys
from pathlib import Path
from types import ModuleType


@functools.cache
def original_module() -> ModuleType:
    """Load torch's module under another name. Under `gpubuild run` its own leads back to us."""
    folder = Path(importlib.import_module("torch.utils").__path__[0])
    name = "torch.utils._original_cpp_extension"
    spec = importlib.util.spec_from_file_location(name, folder / "cpp_extension.py")
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def set_by_script(name: str) -> object | None:
    """What a script has assigned to, or changed in, a name of the drop-in module."""
    return vars(sys.modules["gpubuild.torch"]).get(name)
