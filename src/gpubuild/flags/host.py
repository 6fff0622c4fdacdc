"""The command line of gcc and clang, read by the table in `host_table`."""

from __future__ import annotations

import functools
import glob
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpubuild.errors import UsageError
from gpubuild.flags import response_files
from gpubuild.flags.command import Action, Command, Depfile
from gpubuild.flags.host_table import UNLISTED, Flag, Trait, match

_LINKER_OR_README = re.compile(r"ld(\.\w+)?|README(\.\w+)?")
# Apple's loader replaces these at run time. They name no response file.
_LOADER_PATH = re.compile(r"@(rpath|loader_path|executable_path)(/|$)")
# The flags of nearly every build. The compiler need not be asked about these.
_ADDS_NO_FOLDER = re.compile(
    r"""
      -[Ogw] | -W(?!p,) | -std= | -m64$ | -pthread$
    | -f(no-|PIC|pic|wrapv|visibility|stack-|random-seed|\w+-prefix-map)
    """,
    re.VERBOSE,
)
# Where a command has several, the first of these wins. Any other action is a query.
_ACTIONS: dict[str, Action] = {
    "-M": "dependencies",
    "-MM": "dependencies",
    "-E": "preprocess",
    "-fsyntax-only": "check",
    "-S": "assembly",
    "-c": "compile",
}


class Argument(NamedTuple):
    """A flag with its value, or an input file."""

    flag: Flag
    value: str  # empty where there is none
    words: tuple[str, ...]

    def has(self, trait: Trait) -> bool:
        return trait in self.flag.traits


def take_argument(word: str, rest: deque[str]) -> Argument:
    """The argument that starts with `word`. A separate value is taken from `rest`."""
    flag, value = match(word)
    if value is not None:
        return Argument(flag, value, (word,))
    value = rest.popleft() if rest else ""
    return Argument(flag, value, (word, value))


@functools.lru_cache  # most sources of a project have the same flags
def _arguments(flags: tuple[str, ...]) -> tuple[Argument, ...]:
    found, rest = [], deque(flags)
    while rest:
        found.append(take_argument(rest.popleft(), rest))
    return tuple(found)


def arguments(flags: Sequence[str]) -> tuple[Argument, ...]:
    return _arguments(tuple(flags))


def _forwarded(argument: Argument) -> Argument:
    """The flag that `argument` hands on, as `-Xclang -fplugin=x` does."""
    flag, value = match(argument.value)
    return Argument(flag, value or "", (argument.value,))


def _with_forwarded(flags: Sequence[str]) -> Iterator[Argument]:
    for argument in arguments(flags):
        yield argument
        if argument.has(Trait.FORWARDS):
            yield _forwarded(argument)


def grouped(flags: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Each flag together with its value, where that is the next word."""
    return (argument.words for argument in arguments(flags))


def is_flag_list(words: Sequence[str]) -> bool:
    """Whether each of `words` is a flag or a flag's value, so that none would be an input."""
    return all(group[0].startswith("-") for group in grouped(words))


def _only_linkers(argument: Argument) -> list[str] | None:
    """The files that a -B flag offers, if a linker is all that a compiler could take from it.

    conda's Python has such a flag in its CC. Any other -B may supply programs, headers or specs.
    """
    prefix = argument.value
    if argument.flag.name != "-B" or not os.path.isabs(prefix):
        return None
    start = os.path.join(prefix, "") if os.path.isdir(prefix) else prefix
    files = glob.glob(f"{glob.escape(start)}*")
    return files if all(_LINKER_OR_README.fullmatch(f[len(start) :]) for f in files) else None


def named_linkers(flags: Sequence[str]) -> list[str]:
    """The files behind those -B flags that leave a link cacheable."""
    return [file for argument in arguments(flags) for file in _only_linkers(argument) or ()]


def names_headers(argument: Argument) -> bool:
    """Whether its value is the path of a header, or of a folder of them."""
    return argument.has(Trait.SEARCH_PATH) or argument.has(Trait.FORCED_INCLUDE)


def _without_depfile(words: list[str], is_value: bool) -> tuple[list[str], bool]:
    """The preprocessor's own words without those for a depfile. To it, -MD takes the file's name.

    `is_value` says whether the first word belongs to such a flag, and is given back for the next.
    """
    kept = []
    for word in words:
        if not is_value and not word.startswith("-M"):
            kept.append(word)
        is_value = not is_value and word in ("-MD", "-MMD", "-MF", "-MT", "-MQ")
    return kept, is_value


def without_depfile_flags(flags: Sequence[str]) -> list[str]:
    """The flags without any that asks for a depfile, which would displace ours."""
    kept: list[str] = []
    is_value = False
    for argument in arguments(flags):
        if argument.flag.name == "-Wp,":
            items, is_value = _without_depfile(argument.value.split(","), is_value)
            kept += [",".join(["-Wp", *items])] if items else []
        elif argument.flag.name == "-Xpreprocessor":
            items, is_value = _without_depfile([argument.value], is_value)
            kept += argument.words if items else []
        elif not argument.has(Trait.DEPENDENCY):
            kept += argument.words
    return kept


def tidy(flags: Sequence[str], relative: Callable[[str], str]) -> tuple[str, ...]:
    """Make a compile's paths in the project relative, and drop the flags that it is better without.

    Those are depfile flags, and a linker's folder, which would only tie the step to one machine.
    """
    tidied: list[str] = []
    for argument in arguments(without_depfile_flags(flags)):
        if not argument.flag.traits:
            tidied += argument.words
        elif names_headers(argument):
            name, path = argument.flag.name, relative(argument.value)
            tidied += [name + path] if name == "-I" else [name, path]
        elif _only_linkers(argument) is None:
            tidied += argument.words
    return tuple(tidied)


@functools.lru_cache
def after_preprocessing(flags: tuple[str, ...]) -> tuple[str, ...]:
    kept = (argument for argument in arguments(flags) if not argument.has(Trait.PREPROCESSOR))
    return tuple(word for argument in kept for word in argument.words)


@functools.lru_cache
def include_dirs(flags: tuple[str, ...]) -> list[str]:
    searching = (each for each in _with_forwarded(flags) if each.has(Trait.SEARCH_PATH))
    return [argument.value for argument in searching if argument.value]


@functools.lru_cache
def may_add_include_dirs(flags: tuple[str, ...]) -> tuple[str, ...]:
    """The flags whose effect on the search path only the compiler can tell.

    They are all but the few that are known, so that a spelling which the table lacks counts too.
    """

    def is_known(argument: Argument) -> bool:
        if argument.has(Trait.SEARCH_PATH):
            return not argument.value.startswith(("=", "$SYSROOT"))
        if argument.has(Trait.FORCED_INCLUDE) or argument.flag.name in ("-D", "-U"):
            return True
        return _ADDS_NO_FOLDER.match(" ".join(argument.words)) is not None

    return tuple(word for each in arguments(flags) if not is_known(each) for word in each.words)


def is_response_file(word: str) -> bool:
    return word.startswith("@") and not _LOADER_PATH.match(word)


def _is_untracked(argument: Argument) -> bool:
    if argument.has(Trait.UNTRACKED):
        return True
    if argument.flag.name in ("-Wa,", "-Xassembler") and "/" in argument.value:
        return True  # a listing, or a folder for .include
    if argument.flag.name == "-Wp," and ",-M" in argument.words[0]:
        return True  # a depfile other than ours
    if argument.has(Trait.COMMA_LIST):
        return any(map(is_response_file, argument.value.split(",")))
    # The driver expands a response file even in the place of a value.
    return argument.words[-1].startswith("@")


@functools.lru_cache
def _maybe_untracked(flags: tuple[str, ...]) -> tuple[Argument, ...]:
    return tuple(filter(_is_untracked, _with_forwarded(flags)))


def untracked_flag(flags: Sequence[str]) -> str | None:
    """The first flag that reads or writes files which no depfile lists."""
    for argument in _maybe_untracked(tuple(flags)):
        # What a -B folder holds can change, so that answer is not kept.
        if _only_linkers(argument) is None:
            first, last = argument.words[0], argument.words[-1]
            return last if last.startswith("@") else first
    return None


@functools.lru_cache
def _needs_source(flags: tuple[str, ...]) -> bool:
    return any(argument.has(Trait.NEEDS_SOURCE) for argument in _with_forwarded(flags))


def needs_source(flags: Sequence[str]) -> bool:
    """Whether a compile of preprocessed text would differ from a compile of the source."""
    return _needs_source(tuple(flags))


@functools.lru_cache
def _has_debug_info(flags: tuple[str, ...]) -> bool:
    everywhere = in_one_pass = False
    for argument in arguments(flags):
        if argument.has(Trait.DEBUG_INFO):
            everywhere = argument.flag.name != "-g0"
        elif argument.has(Trait.FORWARDS):
            in_one_pass |= _has_debug_info((argument.value,))
    return everywhere or in_one_pass


def has_debug_info(flags: Sequence[str]) -> bool:
    return _has_debug_info(tuple(flags))


def search_option(group: tuple[str, ...]) -> tuple[str, str] | None:
    """The option and folder of a flag such as `-Iinclude`."""
    argument = take_argument(group[0], deque(group[1:]))
    return (argument.flag.name, argument.value) if argument.has(Trait.SEARCH_PATH) else None


def option_values(flags: Sequence[str], option: str) -> list[str]:
    """The values of `-L` or `-l`, whether they are joined to it or follow it."""
    return [
        each.value for each in _with_forwarded(flags) if each.flag.name == option and each.value
    ]


def expand_response_files(
    words: Sequence[str], cwd: Path
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """`words` with the contents of each `@file` in its place, and the paths of the files read.

    A file that gcc and clang would read differently is left to the compiler, and so is untracked.
    """
    expanded: list[str] = []
    files: list[str] = []
    is_value = False

    def add(word: str, including: tuple[str, ...]) -> None:
        nonlocal is_value
        if is_response_file(word):
            path = response_files.locate(word[1:], cwd)
            # A compiler leaves the word alone if there is no such file. Only an input then fails.
            if not is_value or os.path.exists(path):
                contents = response_files.host_words(response_files.read(path, including))
                files.append(path)
                if contents is not None:
                    for inner in contents:
                        add(inner, (*including, path))
                    return
        expanded.append(word)
        is_value = not is_value and match(word)[1] is None

    for word in words:
        add(word, ())
    return tuple(expanded), tuple(dict.fromkeys(files))


def quoted_for_make(target: str) -> str:
    """What -MQ writes. The backslashes before a blank are doubled, and others are not."""
    if " " in target or "\t" in target:  # a depfile has thousands of names, and few have either
        target = re.sub(r"(\\*)([ \t])", r"\1\1\\\2", target)
    return target.replace("$", "$$").replace("#", "\\#")


def _depfile(given: Iterable[Argument]) -> Depfile | None:
    kind, path, targets, phony = None, None, [], False
    for (name, _, _), value, _ in given:
        if name in ("-M", "-MM", "-MD", "-MMD"):
            # Whichever comes first, a flag that leaves the system's headers out wins.
            kind = kind if kind in ("-MM", "-MMD") else name
        elif name == "-MF":
            path = value
        elif name in ("-MT", "-MQ"):
            targets.append(value if name == "-MT" else quoted_for_make(value))
        elif name == "-MP":
            phony = True
    return Depfile(kind in ("-M", "-MD"), path, tuple(targets), phony) if kind else None


def _action(given: Iterable[Argument]) -> Action:
    named = {argument.flag.name for argument in given if argument.has(Trait.ACTION)}
    if named - _ACTIONS.keys():
        return "query"
    return next((action for name, action in _ACTIONS.items() if name in named), "link")


def parse_command(argv: Sequence[str], cwd: Path) -> Command:
    """Read a command line of gcc or clang that is to run in `cwd`."""
    words, files = expand_response_files(argv[1:], cwd)
    given = arguments(words)
    if sum(len(argument.words) for argument in given) > len(words):
        raise UsageError(f"the flag {words[-1]} has no value")
    action, depfile = _action(given), _depfile(given)
    inputs: list[str] = []
    flags: list[str] = []
    output = language = None
    for argument in given:
        name, word = argument.flag.name, argument.words[0]
        if argument.flag is UNLISTED and (word == "-" or not word.startswith("-")):
            inputs.append(word)
        elif name == "-o":
            output = argument.value
        elif name == "-x":
            if not inputs:  # it holds only for the inputs after it
                language = None if argument.value == "none" else argument.value
        elif name not in _ACTIONS and not (depfile and argument.has(Trait.DEPENDENCY)):
            flags += argument.words
    return Command(
        program=argv[0],
        action="query" if action == "link" and not inputs and "-v" in flags else action,
        inputs=tuple(inputs),
        output=output,
        language=language,
        depfile=depfile,
        flags=tuple(flags),
        response_files=files,
    )
