"""Device link-time optimisation, which nvcc spells -dlto with -arch and lto_ with -gencode."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpubuild.backends.cuda.targets import CudaTargets
from gpubuild.backends.cuda.toolkit import CudaToolkit
from gpubuild.flags.nvcc import TARGET_OPTIONS, Option

_SWITCHES = ("-dlto", "-lto")
_LIBNVVM = "nvvm/lib64/libnvvm.so"  # the only place where nvlink looks for its optimiser


def has_switch(options: Sequence[Option]) -> bool:
    return any(option.name in _SWITCHES for option in options)


def is_wanted(options: Sequence[Option]) -> bool:
    codes = (value or "" for name, value in options if name in TARGET_OPTIONS)
    return has_switch(options) or any("lto_" in code for code in codes)


def for_targets(options: Sequence[Option], targets: CudaTargets) -> list[Option]:
    """`options`, which name no target, with LTO code for `targets` in place of machine code."""
    pairs = dict.fromkeys((arch, code.replace("sm_", "lto_")) for arch, code in targets.pairs)
    kept = [option for option in options if option.name not in _SWITCHES]
    # The switch implies relocatable code, and the lto_ codes demand it.
    return [*kept, Option("-rdc", "true"), *replace(targets, pairs=tuple(pairs)).options()]


def misplaced_libnvvm(toolkit: CudaToolkit) -> str | None:
    """NVIDIA's wheels keep it with the other libraries, so their own nvcc cannot link LTO code."""
    if (toolkit.root / _LIBNVVM).exists():
        return None
    found = (path for each in toolkit.library_dirs for path in Path(each).glob("libnvvm.so*"))
    return min(map(str, found), default=None)


def lend_libnvvm(toolkit: CudaToolkit, library: str) -> tuple[list[tuple[str, ...]], list[Option]]:
    """Commands that link `library` into a step's folder, and the options that send nvlink there.

    nvcc takes that folder from its profile, so the options replace the profile. PATH must then
    hold nvcc's tools.
    """
    commands = [("mkdir", "-p", str(Path(_LIBNVVM).parent)), ("ln", "-s", library, _LIBNVVM)]
    includes = [Option("-I", folder) for folder in toolkit.include_dirs]
    return commands, [Option("-noprof"), Option("-ldir", "nvvm/libdevice"), *includes]
