"""Adapts conda-forge's compilers, which expect their output to run in their own environment.

`staged` is where the files are, and `final` the folder whose name conda has written into them.
"""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path


def adapt_cuda(staged: Path) -> Path:
    """Give the toolkit the folders that build scripts expect in CUDA_HOME, and give its nvcc."""
    (target,) = staged.glob("targets/*")
    for name, own in (("include", "include"), ("lib64", "lib")):
        if not (staged / name).exists():
            (staged / name).symlink_to(target.relative_to(staged) / own)
    # These came for nvcc's own programs. A module that is linked to them could need newer symbols
    # than the machine's libraries have.
    for name in ("stdc++", "gcc_s", "gomp", "atomic"):
        (staged / f"lib/lib{name}.so").unlink(missing_ok=True)
    return staged / "bin/nvcc"


def adapt_gcc(staged: Path, final: Path) -> Path:
    """Make its modules load with the machine's libraries, and give its g++."""
    processor = platform.machine()
    triple = f"{processor}-conda-linux-gnu"
    # It would link to the newest libstdc++ of all. The one of its own release is there too.
    own, newest = staged / triple / "lib/libstdc++.so", staged / "lib/libstdc++.so"
    if own.exists() and own.resolve() != newest.resolve():
        newest.unlink(missing_ok=True)
        newest.symlink_to(os.path.relpath(own, newest.parent))
    # It would give every module an rpath to its folder. Only OpenMP needs that, as a machine
    # with no compiler may have no libgomp either.
    libraries = f"{final}/lib"
    escaped = re.sub(r"([^\w/.-])", r"\\\1", libraries)
    for specs in staged.glob(f"lib/gcc/{triple}/*/specs"):
        always, for_openmp = f"-rpath {libraries}", f"%{{fopenmp:-rpath {escaped}}}"
        specs.write_bytes(specs.read_bytes().replace(os.fsencode(always), os.fsencode(for_openmp)))
    # It does not search /usr/include, and Debian's Python.h includes
    # <x86_64-linux-gnu/python3.11/pyconfig.h> from there.
    multiarch = f"usr/include/{processor}-linux-gnu"
    (staged / triple / "sysroot" / multiarch).symlink_to(f"/{multiarch}")
    return staged / f"bin/{triple}-g++"
