"""Flags of gcc and clang: spelling settings, and telling what a raw flag is for."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from gpubuild.backends.base import Context
from gpubuild.flags.host import (
    include_dirs,
    tidy,
)
from gpubuild.machine.compiler import INCLUDE_VARIABLES, HostCompiler
from gpubuild.model import Extension, Settings, Source

_STD = re.compile(r"(--?std=)?(c|gnu)\+\+(\w\w)")
_STD_YEARS = {"98": -2, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}
_KEYED_VARIABLES = (
    "SOURCE_DATE_EPOCH",
    "GCC_EXEC_PREFIX",
    "COMPILER_PATH",
    "SDKROOT",
    "CCC_OVERRIDE_OPTIONS",
    "MACOSX_DEPLOYMENT_TARGET",
)
_WRAPPER_FLAGS = re.compile(r"NIX_(C|LD|HARD)|SPACK_.*(FLAGS|DIRS)")


def search_dirs(flags: Sequence[str], compiler: HostCompiler) -> tuple[str, ...]:
    from_env = (os.environ.get(name, "").split(os.pathsep) for name in INCLUDE_VARIABLES)
    return (
        *include_dirs(tuple(flags)),
        *(path for paths in from_env for path in paths if path),
        *compiler.include_dirs,
    )


def keyed_environment(*more: str) -> dict[str, str]:
    """The variables that change what a compiler writes. Nix and Spack pass flags in theirs."""
    wanted = {*_KEYED_VARIABLES, *more}
    names = (name for name in os.environ if name in wanted or name.startswith(("NIX_", "SPACK_")))
    return {
        name: os.environ[name] for name in names if name in wanted or _WRAPPER_FLAGS.match(name)
    }


def raise_standard(flag: str, minimum: int, context: Context) -> str:
    """`flag`, unless it names a C++ standard that is too old."""
    match = _STD.fullmatch(flag)
    if not match or not (match[3] in _STD_YEARS or match[3].isdecimal()):
        return flag
    if (_STD_YEARS.get(match[3]) or int(match[3])) >= minimum:
        return flag
    context.note(f"C++{match[3]} was raised to C++{minimum}, the least that this build needs")
    return f"{match[1] or ''}{match[2]}++{minimum}"


def definition_flags(settings: Settings) -> list[str]:
    return [
        *(f"-D{macro}" for macro in settings.macros),
        *(f"-U{macro}" for macro in settings.undefine),
        *(f"-I{folder}" for folder in settings.include_dirs),
        *(word for folder in settings.system_include_dirs for word in ("-isystem", folder)),
    ]


def feature_flags(settings: Settings, compiler: HostCompiler) -> list[str]:
    """The host's share of the settings, for host code in device sources too."""
    flags = ["-fopenmp"] if settings.openmp else []
    if settings.host_fast_math:
        flags.append("-ffast-math")
    if settings.simd == "avx2" and compiler.is_x86:
        flags += ["-mavx2", "-mfma"]
    if settings.simd == "native":
        flags.append("-march=native" if compiler.is_x86 else "-mcpu=native")
    return flags


def host_flags(
    extension: Extension, source: Source, compiler: HostCompiler, context: Context
) -> tuple[str, ...]:
    settings, debug = extension.settings, context.options.debug
    if extension.script:
        defaults = list(extension.script.compile_flags)
    else:
        defaults = ["-fPIC", *([] if debug else ["-O3", "-DNDEBUG"])]
    flags = [
        *compiler.flags,
        *defaults,
        *definition_flags(settings),
        *feature_flags(settings, compiler),
        *(["-flto", f"-frandom-seed={context.relative(source.path)}"] if settings.lto else []),
        *settings.host_flags,
        *source.flags,
        *(["-g", "-O0"] if debug else []),
    ]
    if "c++" not in (source.language or ""):
        return tidy([flag for flag in flags if not _STD.fullmatch(flag)], context.relative)
    if not any(flag.startswith(("-std=", "--std=")) for flag in flags):
        flags.append(f"-std=c++{settings.std or 17}")
    return tidy(
        [raise_standard(flag, settings.std or 0, context) for flag in flags], context.relative
    )
