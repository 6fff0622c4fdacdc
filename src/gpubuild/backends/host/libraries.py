"""Finds the file for `-lNAME`, also where the linker by itself would not."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpubuild.backends.context import Context
from gpubuild.backends.host.driver_stub import DRIVER, find_driver_header
from gpubuild.backends.plan import Plan
from gpubuild.flags.host import option_values
from gpubuild.machine.compiler import HostCompiler
from gpubuild.machine.nvidia_wheels import wheel_folders

LIBRARY_ENDINGS = (".so", ".dylib", ".a")
HEADER_ONLY_LIBRARIES = ("nvToolsExt",)  # CUDA has replaced these with headers alone
_LOCAL_DIRS = ("/usr/local/lib64", "/usr/local/lib")  # ld searches these, and gcc does not say so
_CONDA_STUBS = ("lib/stubs", "targets/*/lib/stubs")


def folders_in_flags(flags: Sequence[str]) -> list[str]:
    """The library folders in raw link flags, also those that -Wl passes to the linker."""
    words = (flag.split(",")[1:] if flag.startswith("-Wl,") else [flag] for flag in flags)
    return option_values([word for each in words for word in each if word != "-Xlinker"], "-L")


def find_library(name: str, folders: Sequence[str], root: Path) -> Path | None:
    """The file for `-lNAME`. Wheels hold only the versioned one, which the linker cannot find."""
    patterns = [name[1:]] if name[0] == ":" else [f"lib{name}{end}" for end in LIBRARY_ENDINGS]
    for folder in folders:
        for pattern in patterns:
            if (path := root / folder / pattern).exists():
                return path
    versioned = (sorted((root / each).glob(f"lib{glob.escape(name)}.so.*")) for each in folders)
    return next((paths[0] for paths in versioned if paths), None)


def find_for_linker(
    name: str, folders: Sequence[str], context: Context, compiler: HostCompiler
) -> Path | None:
    """The library in `folders`, or else in the linker's own."""
    if path := find_library(name, folders, context.root):
        return path
    system = [*context.environment.folders("LIBRARY_PATH"), *compiler.library_dirs, *_LOCAL_DIRS]
    path = find_library(name, system, context.root)
    # A versioned file alone is a run-time package without its development files.
    return None if path and ".so." in path.name else path


def _cuda_folders(context: Context) -> Iterator[str]:
    machine = context.machine
    if machine.torch and machine.torch.cuda:
        major = int(machine.torch.cuda.partition(".")[0])
        yield from (f"{folder}/lib" for folder, _ in wheel_folders(machine.python, major))
    own_prefix = os.path.dirname(os.path.dirname(machine.python.executable))
    for prefix in filter(None, (own_prefix, context.environment.get("CONDA_PREFIX"))):
        for pattern in _CONDA_STUBS:
            yield from sorted(glob.glob(f"{glob.escape(prefix)}/{pattern}"))


def find_outside_search_path(name: str, context: Context) -> Path | None:
    """A CUDA library that came with torch's wheels, or a stub that conda installed."""
    return find_library(name, list(_cuda_folders(context)), context.root)


def find_anywhere(name: str, folders: Sequence[str], plan: Plan) -> Path | None:
    path = find_for_linker(name, folders, plan.context, plan.compiler)
    return path or find_outside_search_path(name, plan.context)


def is_linkable(name: str, folders: Sequence[str], plan: Plan) -> bool:
    """Whether there is a file for `-lNAME`, or a stub can be made."""
    if find_anywhere(name, folders, plan):
        return True
    root = plan.context.root
    return name == DRIVER and bool(find_driver_header(plan.extension, plan.compiler, root))
