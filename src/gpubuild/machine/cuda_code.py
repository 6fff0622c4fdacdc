"""Whether a project's folder shows any sign of CUDA code, before its build script has run."""

from __future__ import annotations

import os
import re
from pathlib import Path


def has_cuda_code(folder: Path) -> bool:
    script = folder / "setup.py"
    if script.is_file() and re.search(rb"CUDAExtension\s*\(", script.read_bytes()):
        return True
    for _, folders, files in os.walk(folder):
        if any(name.endswith(".cu") for name in files):
            return True
        # An environment inside the project holds the CUDA sources of other packages.
        folders[:] = [name for name in folders if name[0] != "." and name != "site-packages"]
    return False
