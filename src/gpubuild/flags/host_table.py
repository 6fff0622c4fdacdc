"""The flags of gcc and clang that take a value, or that a build must know something about.

A flag that is not listed is one word, which changes the output and touches no file.
"""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple


class Takes(enum.Enum):
    """How a flag is given its value."""

    NOTHING = enum.auto()  # -c
    JOINED = enum.auto()  # -Wl,-z,now; also a family of flags, such as -fprofile-*
    SEPARATE = enum.auto()  # -Xlinker -z
    JOINED_OR_SEPARATE = enum.auto()  # -Idir, -I dir
    EQUALS_OR_SEPARATE = enum.auto()  # --sysroot=dir, --sysroot dir
    JOINED_AND_SEPARATE = enum.auto()  # -Xarch_host -mavx2


class Trait(enum.Enum):
    SEARCH_PATH = enum.auto()  # its value is a folder of headers
    FORCED_INCLUDE = enum.auto()  # its value is a header that is read before the source
    PREPROCESSOR = enum.auto()  # a compile of preprocessed text does without it
    DEPENDENCY = enum.auto()  # it asks for a depfile, or shapes one
    UNTRACKED = enum.auto()  # it reads or writes files that no depfile lists
    NEEDS_SOURCE = enum.auto()  # it needs the source itself, not its preprocessed text
    DEBUG_INFO = enum.auto()  # it sets the level of debug information
    LINKER = enum.auto()  # only a link uses it
    ACTION = enum.auto()  # it says where the compiler stops
    FORWARDS = enum.auto()  # its value is a flag for another tool, or for one pass
    COMMA_LIST = enum.auto()  # its value is a list of such flags


class Flag(NamedTuple):
    name: str  # the usual spelling, which is -I for --include-directory too
    takes: Takes
    traits: frozenset[Trait]


def _rows(names: str, takes: Takes, *traits: Trait) -> dict[str, Flag]:
    return {name: Flag(name, takes, frozenset(traits)) for name in names.split()}


FLAGS = {
    # What to make, and from what.
    **_rows("-c -S -E -M -MM -fsyntax-only", Takes.NOTHING, Trait.ACTION),
    **_rows("--version -dumpversion -dumpfullversion -dumpmachine", Takes.NOTHING, Trait.ACTION),
    **_rows("-dumpspecs -###", Takes.NOTHING, Trait.ACTION),
    **_rows("--help -print- --print-", Takes.JOINED, Trait.ACTION),
    **_rows("-o", Takes.JOINED_OR_SEPARATE),
    **_rows("-x", Takes.JOINED_OR_SEPARATE, Trait.NEEDS_SOURCE),
    # The preprocessor.
    **_rows(
        "-I -isystem -iquote -idirafter",
        Takes.JOINED_OR_SEPARATE,
        Trait.SEARCH_PATH,
        Trait.PREPROCESSOR,
    ),
    **_rows(
        "-include -imacros", Takes.JOINED_OR_SEPARATE, Trait.FORCED_INCLUDE, Trait.PREPROCESSOR
    ),
    **_rows("-D -U -isystem-after", Takes.JOINED_OR_SEPARATE, Trait.PREPROCESSOR),
    **_rows("-I-", Takes.NOTHING, Trait.PREPROCESSOR),
    **_rows("-fmacro-prefix-map=", Takes.JOINED, Trait.PREPROCESSOR),
    **_rows("-Wp,", Takes.JOINED, Trait.PREPROCESSOR, Trait.COMMA_LIST),
    **_rows(
        "-Xpreprocessor", Takes.SEPARATE, Trait.PREPROCESSOR, Trait.NEEDS_SOURCE, Trait.FORWARDS
    ),
    **_rows(
        "-A -F -iframework -iframeworkwithsysroot -iprefix -iwithprefix -iwithprefixbefore"
        " -iwithsysroot -isysroot -imultilib -cxx-isystem -stdlib++-isystem",
        Takes.JOINED_OR_SEPARATE,
    ),
    # Depfiles.
    **_rows("-MD -MMD -MP", Takes.NOTHING, Trait.DEPENDENCY),
    **_rows("-MF -MT -MQ", Takes.JOINED_OR_SEPARATE, Trait.DEPENDENCY),
    # Debug information.
    **_rows("-g -g0 -g1 -g2 -ggdb -ggdb0 -ggdb1 -ggdb2", Takes.NOTHING, Trait.DEBUG_INFO),
    **_rows("-gmlt -gfull -glldb", Takes.NOTHING, Trait.DEBUG_INFO),
    **_rows("-gdwarf -gline", Takes.JOINED, Trait.DEBUG_INFO),
    **_rows("-g3 -ggdb3", Takes.NOTHING, Trait.DEBUG_INFO, Trait.NEEDS_SOURCE),  # records macros
    # Preprocessed text would lose something that these need.
    **_rows("-P", Takes.NOTHING, Trait.NEEDS_SOURCE),
    **_rows(
        "-fdirectives-only -finput-charset -fsycl -fopenmp-targets",
        Takes.JOINED,
        Trait.NEEDS_SOURCE,
    ),
    # Files that a depfile leaves out.
    **_rows("-include-pch", Takes.SEPARATE, Trait.UNTRACKED, Trait.NEEDS_SOURCE),
    **_rows("-B -specs --specs -MJ -ivfsoverlay", Takes.JOINED_OR_SEPARATE, Trait.UNTRACKED),
    **_rows("--config -aux-info", Takes.EQUALS_OR_SEPARATE, Trait.UNTRACKED),
    **_rows(
        "-wrapper -dependency-file --serialize-diagnostics -serialize-diagnostics",
        Takes.SEPARATE,
        Trait.UNTRACKED,
    ),
    **_rows(
        "@ --coverage -coverage -save-temps --save-temps -gsplit-dwarf -fprofile -fauto-profile"
        " -fbranch-probabilities -ftest-coverage -fplugin -fpass-plugin -fmodules -fmodule-file"
        " -fmodule-map -fpch-preprocess -fdump -fstack-usage -fcallgraph-info -ftime-trace"
        " -fopt-info -fsave-optimization-record -foptimization-record-file"
        " -fsanitize-blacklist -fsanitize-ignorelist -fsanitize-system-ignorelist"
        " -fsanitize-coverage-allowlist -fsanitize-coverage-ignorelist",
        Takes.JOINED,
        Trait.UNTRACKED,
    ),
    # Flags for other tools.
    **_rows("-Wa,", Takes.JOINED, Trait.COMMA_LIST),
    **_rows("-Wl,", Takes.JOINED, Trait.COMMA_LIST, Trait.LINKER),
    **_rows("-Xlinker", Takes.SEPARATE, Trait.FORWARDS, Trait.LINKER),
    **_rows(
        "-Xassembler -Xclang -Xanalyzer -Xcuda-ptxas -Xcuda-fatbinary -Xs",
        Takes.SEPARATE,
        Trait.FORWARDS,
    ),
    **_rows("-mllvm", Takes.EQUALS_OR_SEPARATE, Trait.FORWARDS),
    **_rows(
        "-Xarch_ -Xoffload-linker -Xopenmp-target -Xsycl-target-",
        Takes.JOINED_AND_SEPARATE,
        Trait.FORWARDS,
    ),
    # The target and the toolchain.
    **_rows("-arch -target -dumpbase -dumpbase-ext -dumpdir", Takes.SEPARATE),
    **_rows("--param --sysroot --std -resource-dir", Takes.EQUALS_OR_SEPARATE),
    **_rows("--offload-arch --amdgpu-target", Takes.EQUALS_OR_SEPARATE),
    # The linker.
    **_rows("-L -l -T", Takes.JOINED_OR_SEPARATE, Trait.LINKER),
    **_rows(
        "-e -u -z -rpath -framework -weak_framework -install_name -bundle_loader -undefined"
        " -force_load -exported_symbols_list -compatibility_version -current_version -lto_library",
        Takes.SEPARATE,
        Trait.LINKER,
    ),
    **_rows("-shared -static -rdynamic -pie -no-pie -s -bundle", Takes.NOTHING, Trait.LINKER),
    # These only look like -o with a value.
    **_rows("-objc -object", Takes.JOINED),
}

_LONG_SPELLINGS = {
    "--assemble": "-S",
    "--compile": "-c",
    "--define-macro": "-D",
    "--for-linker": "-Xlinker",
    "--imacros": "-imacros",
    "--include": "-include",
    "--include-directory": "-I",
    "--include-directory-after": "-idirafter",
    "--language": "-x",
    "--library-directory": "-L",
    "--output": "-o",
    "--preprocess": "-E",
    "--undefine-macro": "-U",
    "--write-dependencies": "-MD",
    "--write-user-dependencies": "-MMD",
}
FLAGS |= {
    long: FLAGS[short]
    if FLAGS[short].takes is Takes.NOTHING
    else FLAGS[short]._replace(takes=Takes.EQUALS_OR_SEPARATE)
    for long, short in _LONG_SPELLINGS.items()
}

UNLISTED = Flag("", Takes.NOTHING, frozenset())  # any other flag, or an input file
_LENGTHS = sorted({len(spelling) for spelling in FLAGS}, reverse=True)


@functools.lru_cache(maxsize=8192)
def match(word: str) -> tuple[Flag, str | None]:
    """The flag with the longest name that fits `word`, and the value in that word.

    The value is None where it is the next word.
    """
    for length in _LENGTHS:
        flag = FLAGS.get(word[:length])
        if flag is None:
            continue
        rest = word[length:]
        if flag.takes is Takes.JOINED_AND_SEPARATE:
            return flag, None
        if not rest:
            return flag, "" if flag.takes in (Takes.NOTHING, Takes.JOINED) else None
        if flag.takes in (Takes.JOINED, Takes.JOINED_OR_SEPARATE):
            return flag, rest
        if flag.takes is Takes.EQUALS_OR_SEPARATE and rest.startswith("="):
            return flag, rest[1:]
    return UNLISTED, ""
