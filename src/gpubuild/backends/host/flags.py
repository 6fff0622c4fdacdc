"""Spells an extension's settings as flags of gcc and clang."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpubuild.backends.context import Context
from gpubuild.environment import Environment
from gpubuild.flags.host import (
    include_dirs,
    may_add_include_dirs,
    tidy,
    untracked_flag,
)
from gpubuild.machine.compiler import INCLUDE_VARIABLES, HostCompiler
from gpubuild.model import Extension, Settings, Source

_STD = re.compile(r"(--?std=)?(c|gnu)\+\+(\w\w)")  # -std=gnu++17, or nvcc's value c++17
# The standards whose names do not compare as numbers.
_STD_YEARS = {"98": -2, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}
# SOURCE_DATE_EPOCH is not among them. It only sets __DATE__ and __TIME__, and a step that reads a
# file which uses those is never cached.
_KEYED_VARIABLES = (
    "GCC_EXEC_PREFIX",
    "COMPILER_PATH",
    "SDKROOT",
    "CCC_OVERRIDE_OPTIONS",
    "MACOSX_DEPLOYMENT_TARGET",
)
# The compilers of Nix and Spack are wrappers, which take more flags from these.
_WRAPPER_FLAGS = re.compile(r"NIX_(C|LD|HARD)|SPACK_.*(FLAGS|DIRS)")


def search_dirs(flags: Sequence[str], compiler: HostCompiler) -> tuple[str, ...]:
    """Every folder where the compiler looks for headers under these flags."""
    variables = map(compiler.environment.folders, INCLUDE_VARIABLES)
    from_variables = (folder for folders in variables for folder in folders)
    unknown = may_add_include_dirs(tuple(flags))
    # An untracked flag may write files, and its step is not cached in any case.
    asked = compiler.added_include_dirs(unknown) if unknown and not untracked_flag(unknown) else ()
    given = include_dirs(tuple(flags))
    return (*given, *asked, *from_variables, *compiler.quote_dirs, *compiler.include_dirs)


def paths_as_spelled(compiler: HostCompiler) -> tuple[str, ...]:
    """The flags under which a depfile names each header by the path that was opened.

    gcc would give a system header's real path, which stays the same when a link is retargeted.
    """
    return ("-fno-canonical-system-headers",) if compiler.family == "gcc" else ()


def keyed_variables(environment: Environment, *more: str) -> dict[str, str]:
    """The variables that change what a compiler writes, and so belong in a step's key."""
    values = {name: environment.lookup(name) for name in (*_KEYED_VARIABLES, *more)}
    named = {name: value for name, value in values.items() if value is not None}
    return named | environment.matching(_WRAPPER_FLAGS)


def raise_standard(flag: str, minimum: int, context: Context) -> str:
    """Give `flag` back, or a newer standard's if it names one that is older than `minimum`."""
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
    """All the flags for one source. Later flags win, so the most specific come last."""
    settings, debug = extension.settings, context.options.debug
    flags = [
        *compiler.flags,
        *extension.defaults.host_flags,
        *(() if debug else extension.defaults.release_flags),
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
