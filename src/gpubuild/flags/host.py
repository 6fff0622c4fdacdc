"""The command line of gcc and clang."""

from __future__ import annotations

import functools
import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence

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


def tidy(flags: Sequence[str], relative: Callable[[str], str]) -> tuple[str, ...]:
    """Make a compile's paths in the project relative, and drop the flags that it is better without.

    Depfile flags would displace ours, and a linker's folder would only tie the step to one machine.
    """
    tidied: list[str] = []
    for group in grouped(flags):
        if found := _path_option(group):
            option, path = found[0], relative(found[1])
            tidied += [option + path] if option == "-I" else [option, path]
        elif not _DEPENDENCY.fullmatch(group[0]) and _only_linkers(group) is None:
            tidied += group
    return tuple(tidied)


@functools.lru_cache
def after_preprocessing(flags: tuple[str, ...]) -> tuple[str, ...]:
    groups = (group for group in grouped(flags) if not group[0].startswith(_PREPROCESSOR))
    return tuple(word for group in groups for word in group)


@functools.lru_cache
def include_dirs(flags: tuple[str, ...]) -> list[str]:
    options = filter(None, map(_path_option, grouped(flags)))
    return [path for option, path in options if option in _SEARCH]


def untracked_flag(flags: Sequence[str]) -> str | None:
    words = (word for group in grouped(flags) if _only_linkers(group) is None for word in group)
    return next(filter(_UNTRACKED.match, words), None)


def needs_source(flags: Sequence[str]) -> bool:
    return any(map(_NEEDS_SOURCE.match, flags))


def has_debug_info(flags: Sequence[str]) -> bool:
    levels = [flag for flag in flags if re.fullmatch(r"-g(gdb|dwarf.*|line.*)?[0-3]?", flag)]
    return bool(levels) and levels[-1] != "-g0"


def search_option(group: tuple[str, ...]) -> tuple[str, str] | None:
    """The option and folder of a flag such as `-Iinclude`."""
    option = next((option for option in _SEARCH if group[0].startswith(option)), None)
    return (option, "".join(group)[len(option) :]) if option else None


def option_values(flags: Sequence[str], option: str) -> list[str]:
    """The values of `-L` or `-l`, whether they are joined to it or follow it."""
    pairs = zip(flags, [*flags[1:], ""], strict=False)
    return [flag[2:] or after for flag, after in pairs if flag.startswith(option)]
