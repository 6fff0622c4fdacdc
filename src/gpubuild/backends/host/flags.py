"""Flags of gcc and clang: spelling settings, and telling what a raw flag is for."""

from __future__ import annotations

import functools
import glob
import os
import re
from collections.abc import Iterator, Sequence

from gpubuild.backends.base import Context
from gpubuild.machine.compiler import INCLUDE_VARIABLES, HostCompiler
from gpubuild.model import Extension, Settings, Source

_SEARCH = ("-isystem", "-iquote", "-idirafter", "-I")
_PATHS = (*_SEARCH, "-include", "-imacros")
_PREPROCESSOR = (*_PATHS, "-D", "-U", "-Xpreprocessor", "-Wp,", "-fmacro-prefix-map=")
_DEPENDENCY = re.compile(r"-M(M?D|P|[FTQ].*)")
_TAKES_VALUE = (
    *(*_PATHS, "-B", "-D", "-U", "-MF", "-MT", "-MQ"),
    *("-Xpreprocessor", "-Xclang", "-Xlinker"),
)
_LINKER_OR_README = re.compile(r"ld(\.\w+)?|README(\.\w+)?")
# These read or write files that no depfile lists.
_UNTRACKED = re.compile(
    r"@|-B|--coverage|--?specs|-save-temps|-gsplit-dwarf|-Wa,.*/"
    r"|-f(profile|auto-profile|test-coverage|plugin|pass-plugin|modules|dump|stack-usage"
    r"|sanitize-\w*list|time-trace|opt-info)"
)
# These need the source itself, not its preprocessed text.
_NEEDS_SOURCE = re.compile(
    r"-x|-g(gdb)?3|-fdirectives-only|-finput-charset|-P$|-Xpreprocessor|-fsycl|-fopenmp-targets"
)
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


def grouped(flags: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Each flag together with its value, where that is the next word."""
    words = iter(flags)
    for word in words:
        yield (word, next(words, "")) if word in _TAKES_VALUE else (word,)


def _path_option(group: tuple[str, ...]) -> tuple[str, str] | None:
    option = next((option for option in _PATHS if group[0].startswith(option)), None)
    return (option, "".join(group)[len(option) :]) if option else None


def _only_linkers(group: tuple[str, ...]) -> list[str] | None:
    """The files that a -B flag offers, if a linker is all that a compiler could take from it.

    conda's Python has such a flag in its CC. Any other -B may supply programs, headers or specs.
    """
    prefix = "".join(group).removeprefix("-B")
    if not group[0].startswith("-B") or not os.path.isabs(prefix):
        return None
    start = os.path.join(prefix, "") if os.path.isdir(prefix) else prefix
    files = glob.glob(f"{glob.escape(start)}*")
    return files if all(_LINKER_OR_README.fullmatch(f[len(start) :]) for f in files) else None


def named_linkers(flags: Sequence[str]) -> list[str]:
    """The files behind those -B flags that leave a link cacheable."""
    return [file for group in grouped(flags) for file in _only_linkers(group) or ()]


def tidy(flags: Sequence[str], context: Context) -> tuple[str, ...]:
    """Make a compile's paths in the project relative, and drop the flags that it is better without.

    Depfile flags would displace ours, and a linker's folder would only tie the step to one machine.
    """
    tidied: list[str] = []
    for group in grouped(flags):
        if found := _path_option(group):
            option, path = found[0], context.relative(found[1])
            tidied += [option + path] if option == "-I" else [option, path]
        elif not _DEPENDENCY.fullmatch(group[0]) and _only_linkers(group) is None:
            tidied += group
    return tuple(tidied)


@functools.lru_cache
def after_preprocessing(flags: tuple[str, ...]) -> tuple[str, ...]:
    groups = (group for group in grouped(flags) if not group[0].startswith(_PREPROCESSOR))
    return tuple(word for group in groups for word in group)


@functools.lru_cache
def _searched(flags: tuple[str, ...]) -> list[str]:
    options = filter(None, map(_path_option, grouped(flags)))
    return [path for option, path in options if option in _SEARCH]


def search_dirs(flags: Sequence[str], compiler: HostCompiler) -> tuple[str, ...]:
    from_env = (os.environ.get(name, "").split(os.pathsep) for name in INCLUDE_VARIABLES)
    return (
        *_searched(tuple(flags)),
        *(path for paths in from_env for path in paths if path),
        *compiler.include_dirs,
    )


def untracked_flag(flags: Sequence[str]) -> str | None:
    words = (word for group in grouped(flags) if _only_linkers(group) is None for word in group)
    return next(filter(_UNTRACKED.match, words), None)


def needs_source(flags: Sequence[str]) -> bool:
    return any(map(_NEEDS_SOURCE.match, flags))


def has_debug_info(flags: Sequence[str]) -> bool:
    levels = [flag for flag in flags if re.fullmatch(r"-g(gdb|dwarf.*|line.*)?[0-3]?", flag)]
    return bool(levels) and levels[-1] != "-g0"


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
        return tidy([flag for flag in flags if not _STD.fullmatch(flag)], context)
    if not any(flag.startswith(("-std=", "--std=")) for flag in flags):
        flags.append(f"-std=c++{settings.std or 17}")
    return tidy([raise_standard(flag, settings.std or 0, context) for flag in flags], context)
