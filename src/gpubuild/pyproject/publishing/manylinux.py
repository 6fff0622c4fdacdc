"""Has auditwheel give a wheel the tag that it earns, and copy in the libraries that it needs."""

from __future__ import annotations

import glob
import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.machine.torch import Torch
from gpubuild.pyproject.publishing.contents import Binary, binaries_of
from gpubuild.pyproject.publishing.tools import Tools, run_tool
from gpubuild.pyproject.shipping.archives import Member, read_wheel, retag

# The glibc of torch's own wheels. A newer tag shuts out systems on which torch runs.
TORCHS_GLIBC = (2, 28)
# These come with the driver, and so a machine that builds wheels may lack them.
DRIVER_LIBRARIES = {"libcuda.so.1": r"cu[A-Z]\w+", "libnvidia-ml.so.1": r"nvml[A-Z]\w+"}
_CUDA_LIBRARIES = [
    f"lib{name}.so*"
    for name in (
        *("cudart", "cublas", "cublasLt", "cudnn*", "cufft", "cufftw", "cufile*", "cupti"),
        *("curand", "cusolver", "cusolverMg", "cusparse", "cusparseLt", "nccl", "npp*"),
        *("nvJitLink", "nvjpeg", "nvrtc*", "nvshmem*", "nvToolsExt", "nvfatbin"),
    )
]


def left_out(torch: Torch | None, more: Iterable[str]) -> list[str]:
    """Globs of the libraries that a process must have only one copy of.

    They include all that torch brings, such as its OpenMP runtime.
    """
    of_torch = Path(torch.library_dir).glob("*.so*") if torch else ()
    names = sorted(glob.escape(path.name) for path in of_torch)
    return [*names, *_CUDA_LIBRARIES, *DRIVER_LIBRARIES, *more]


def cuda_libraries(binaries: Sequence[Binary]) -> set[str]:
    """The libraries of the CUDA toolkit that these binaries need."""
    needed = {name for binary in binaries for name in binary.linkage.needed}
    return {name for name in needed if any(fnmatch(name, each) for each in _CUDA_LIBRARIES)}


def oldest_glibc(filename: str) -> tuple[int, int] | None:
    platforms = filename.rpartition("-")[2]
    found = re.findall(r"manylinux_([0-9]+)_([0-9]+)", platforms)
    return min(((int(major), int(minor)) for major, minor in found), default=None)


def _without_absolute_rpaths(
    members: dict[str, Member], scratch: Path, tools: Tools, environment: Environment
) -> dict[str, Member]:
    """Such a folder exists only on this machine, where it would hide a missing library."""
    copy = scratch / "binary.so"
    for binary in binaries_of(members):
        folders = binary.linkage.runpath or binary.linkage.rpath
        kept = [folder for folder in folders if folder.startswith(("$ORIGIN", "${ORIGIN}"))]
        if len(kept) == len(folders):
            continue
        change = ["--set-rpath", ":".join(kept)] if kept else ["--remove-rpath"]
        # patchelf would turn an RPATH into a RUNPATH, which a library's own needs do not search.
        change += ["--force-rpath"] if kept and not binary.linkage.runpath else []
        copy.write_bytes(members[binary.path].data)
        run_tool([tools.patchelf, *change, copy], environment, f"cannot edit {binary.path}")
        members[binary.path] = replace(members[binary.path], data=copy.read_bytes())
    return members


def repaired(
    wheel: Path, excluded: Sequence[str], scratch: Path, tools: Tools, environment: Environment
) -> tuple[str, dict[str, Member]]:
    """The name and the members of the wheel that auditwheel makes of `wheel`."""
    # auditwheel keeps a manylinux tag that a script claims, and needs one to know the libc of a
    # binary that calls none. So it is given a tag that says no more than that.
    unknown, folder = f"manylinux_2_999_{platform.machine()}", scratch / "repaired"
    *start, python, abi, _ = wheel.name.split("-")
    given = scratch / "-".join([*start, python, abi, f"{unknown}.whl"])
    given.symlink_to(wheel)
    argv = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", str(folder)]
    # A manylinux image names its own tag in a variable. The wheel is packed once more afterwards.
    argv += ["--plat=auto", "--zip-compression-level=0", *(f"--exclude={x}" for x in excluded)]
    path = os.pathsep.join([os.path.dirname(tools.patchelf), *environment.exec_path])
    run_tool(
        [*argv, given],
        environment.with_variables({"PATH": path}),
        "auditwheel found no manylinux tag for the wheel",
        fix="if another package supplies a missing library, name it with --external-library",
    )
    (made,) = folder.iterdir()
    earned = [name for name in made.stem.rpartition("-")[2].split(".") if name != unknown]
    members = _without_absolute_rpaths(read_wheel(made), scratch, tools, environment)
    return retag(made.name, members, f"{python}-{abi}-{'.'.join(earned)}"), members
