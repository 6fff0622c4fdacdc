"""What a compiler's flags say to the linker that it starts."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpubuild.flags import response_files
from gpubuild.flags.host import arguments, is_response_file, untracked_flag
from gpubuild.flags.host_table import Trait

# A cached link would leave the files of these unwritten.
_WRITES_A_FILE = re.compile(
    r"--?(Map|map|dependency-file|dependency_info|out-implib|reproduce|why-extract)(=|$)"
)
_CHOOSES_LINKER = ("-fuse-ld=", "--ld-path=")
_CHOOSES_TOOLCHAIN = (*_CHOOSES_LINKER, "-B", "--sysroot", "-target", "--target", "--gcc-", "-m32")


def linker_words(flags: Sequence[str], cwd: Path) -> tuple[list[str], list[str]]:
    """The words that the linker gets from these flags, and the response files that held some.

    A response file stays among the words if it is missing, or if linkers would read it differently.
    """
    words: list[str] = []
    files: list[str] = []

    def add(word: str, including: tuple[str, ...] = ()) -> None:
        path = response_files.locate(word[1:], cwd) if is_response_file(word) else ""
        contents = None
        if os.path.isfile(path):
            files.append(path)
            contents = response_files.host_words(response_files.read(path, including))
        if contents is None:
            words.append(word)
        for inner in contents or ():
            add(inner, (*including, path))

    for argument in arguments(flags):
        if argument.flag.name == "-Wl,":
            given = argument.value.split(",")
        elif argument.flag.name == "-Xlinker":
            given = [argument.value]
        elif argument.flag.name in ("-L", "-l", "-T"):
            given = [argument.flag.name, argument.value]
        else:
            continue
        for word in given:
            add(word)
    return words, files


def library_dirs(words: Sequence[str]) -> list[str]:
    """The folders that a linker's own words add to its search path."""
    folders = []
    for word, following in itertools.pairwise([*words, ""]):
        if joined := re.fullmatch(r"(?:-L|--?library-path=)(.+)", word):
            folders.append(joined[1])
        elif word in ("-L", "--library-path", "-library-path"):
            folders.append(following)
    return folders


def untracked_link_flag(flags: Sequence[str], words: Sequence[str]) -> str | None:
    """The first flag by which a link uses files that cannot be known. `words` are the linker's."""
    for word in words:
        if is_response_file(word) or _WRITES_A_FILE.match(word):
            return word
    for_driver = (
        argument
        for argument in arguments(flags)
        if not (argument.has(Trait.LINKER) or argument.has(Trait.PREPROCESSOR))
    )
    return untracked_flag([word for argument in for_driver for word in argument.words])


def chosen_linkers(flags: Sequence[str]) -> list[str]:
    """The names or paths in flags such as -fuse-ld=gold."""
    return [flag.partition("=")[2] for flag in flags if flag.startswith(_CHOOSES_LINKER)]


def toolchain_flags(flags: Sequence[str]) -> list[str]:
    """The flags that decide which linker runs, and where it finds the system's libraries."""
    chosen = (each for each in arguments(flags) if each.words[0].startswith(_CHOOSES_TOOLCHAIN))
    return [word for argument in chosen for word in argument.words]
