"""nvcc's command line as a list of options, so that no word is mistaken for another's value."""

from __future__ import annotations

import re
import shlex
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpubuild.errors import UsageError
from gpubuild.flags import host, host_table, response_files
from gpubuild.flags.command import Action, Command, Depfile
from gpubuild.flags.nvcc_table import BY_SPELLING, Takes, Trait, match, names_with
from gpubuild.flags.response_files import unescaped
from gpubuild.flags.shell import is_inert_when_quoted, split_words

PATH_OPTIONS = names_with(Trait.PREPROCESSOR, Trait.PATH)  # -I, -isystem and -include
TEXT_OPTIONS = (*names_with(Trait.PREPROCESSOR), "-L")  # nvcc puts these values in double quotes
TARGET_OPTIONS = names_with(Trait.TARGET)  # -gencode, -arch and -code

_FILE_LISTS = (*names_with(Trait.PATH, Trait.COMMA_LIST), "-l")
_FORWARDING = names_with(Trait.FORWARDS)
_TO_COMPILERS = ("-Xptxas", "-Xcicc", "-Xcudafe", "-Xfatbin", "-Xtileiras")
_UNTRACKED = names_with(Trait.UNTRACKED)
_DEPENDENCY = names_with(Trait.DEPENDENCY)
_PHASES = names_with(Trait.ACTION)
_TARGET_KEYWORDS = ("native", "all", "all-major", "common")  # the last is gpubuild's own
# Where a command has several, the first of these wins.
_ACTIONS: dict[Action, tuple[str, ...]] = {
    "query": ("-h", "-V", "-code-ls", "-arch-ls", "-dryrun"),
    "dependencies": ("-M", "-MM"),
    "preprocess": ("-E",),
    "device-code": (
        *("-cuda", "-ptx", "-cubin", "-fatbin", "-optix-ir", "-ltoir"),
        *("-tilebc", "-tilecubin", "-tilefatbin"),
    ),
    "compile": ("-c", "-dc", "-dw"),
    "device-link": ("-dlink",),
    "archive": ("-lib",),
    "run": ("-run",),
}

_PLAIN = re.compile(r"[\w@%+=:,./\[\]-]*")
# A=1\,2,B="3,4",C has three items.
_LIST_ITEM = re.compile(
    r"""
    (?: \\.         # an escaped comma ends no item,
      | "[^"]*"     # and nor does one in quotes
      | [^,]
    )+
    """,
    re.VERBOSE | re.DOTALL,
)
# ptxas and its like have options files too: -v,--options-file=f
_TOOL_OPTIONS_FILE = re.compile(
    r"""
    (?: ^ | [\s,"'] )
    (?: -optf\b | --options-file\b | @ (?! rpath | loader_path | executable_path ) )
    """,
    re.VERBOSE,
)


class Option(NamedTuple):
    """One value, already split at commas and unquoted where nvcc would do so.

    `name` is nvcc's short name. A word that nvcc's table lacks is kept whole as the name.
    """

    name: str
    value: str | None = None


class Argument(NamedTuple):
    """An option as it was written, before its value is split or unquoted."""

    name: str
    value: str | None
    words: tuple[str, ...]


def is_plain(word: str) -> bool:
    """Whether a shell takes `word` as it stands."""
    return _PLAIN.fullmatch(word) is not None


def take_argument(word: str, rest: deque[str]) -> Argument:
    """The argument that starts with `word`. A separate value is taken from `rest`."""
    known = match(word)
    if known is None:
        return Argument(word, None, (word,))
    flag, value = known
    if value is not None or flag.takes is Takes.NOTHING:
        return Argument(flag.name, value, (word,))
    if Trait.OPTIONAL_VALUE in flag.traits and (not rest or rest[0].startswith("-")):
        return Argument(flag.name, None, (word,))
    if not rest:
        raise UsageError(f"the nvcc flag {word} has no value")
    value = rest.popleft()
    return Argument(flag.name, value, (word, value))


def arguments(flags: Sequence[str]) -> list[Argument]:
    found, rest = [], deque(flags)
    while rest:
        found.append(take_argument(rest.popleft(), rest))
    return found


def macro_as_nvcc_reads(item: str) -> str:
    """nvcc takes one level of backslashes away, and the double quotes of its shell another."""
    return re.sub(r"\\([\\$`])", r"\1", unescaped(item))


def _through_shell(value: str) -> list[str]:
    """The words that come of a list which nvcc writes, unquoted, into a shell command."""
    try:
        return split_words(unescaped(" ".join(_LIST_ITEM.findall(value))))
    except ValueError as error:
        raise UsageError(f"-Xcompiler cannot be read: {error}") from None


def _host_words(value: str) -> list[str]:
    """The flags that the value of -Xcompiler gives the host compiler."""
    # To nvcc, quotes make one flag of "-fsanitize=address,undefined". A script that has them
    # around several flags, as in "-fPIC,-Wall", meant them for a shell.
    quoted = re.fullmatch(r'"([^"]*)"', value)
    if quoted and host_table.Trait.COMMA_LIST not in host_table.match(quoted[1])[0].traits:
        words = _through_shell(quoted[1])
        if host.is_flag_list(words):
            return words
    return _through_shell(value)


def _file_name(item: str) -> str:
    return re.sub(r'"([^"]*)"', r"\1", item.replace("\\,", ","))


def options_of(argument: Argument) -> list[Option]:
    """One option for each host flag, macro or file that `argument` lists, or else only one."""
    name, value, _ = argument
    if value is None:
        return [Option(name)] if name else []
    if name == "-Xcompiler":
        items = _host_words(value)
    elif name == "-D":
        items = [macro_as_nvcc_reads(item) for item in _LIST_ITEM.findall(value)]
    elif name == "-U" or name in _FILE_LISTS:
        items = [_file_name(item) for item in _LIST_ITEM.findall(value)]
    elif name in _FORWARDING:
        items = [value.replace('\\"', '"')]
    else:
        items = [value]
    return [Option(name, item) for item in items]


def parse_options(flags: Sequence[str]) -> list[Option]:
    return [option for argument in arguments(flags) for option in options_of(argument)]


def values(options: Iterable[Option], name: str) -> list[str]:
    return [option.value or "" for option in options if option.name == name]


def _escaped(name: str, value: str) -> str:
    """The text that `options_of`, and nvcc, would read as `value`."""
    if name == "-Xcompiler":
        return re.sub(r'[\\,"]', r"\\\g<0>", value if is_plain(value) else shlex.quote(value))
    if name in ("-D", "-U"):
        for_shell = re.sub(r"[\\$`]", r"\\\g<0>", value)
        has_simple_quotes = value.count('"') % 2 == 0 and "\\" not in for_shell
        return re.sub("," if has_simple_quotes else r'[\\,"]', r"\\\g<0>", for_shell)
    if name in _FILE_LISTS and "," in value:
        # A backslash escapes nothing in a path. It would undo the quote that nvcc puts after it.
        return f'"{value}"'
    return value


def _spelled(name: str, value: str | None) -> list[str]:
    flag = BY_SPELLING.get(name)
    if flag is None:
        return [name] if value is None else [name, value]
    usual = flag.long_name if Trait.USUALLY_LONG in flag.traits else flag.name
    if value is None:
        return [usual]
    text = _escaped(flag.name, value)
    if flag.takes is Takes.EQUALS and not text.startswith("-"):
        return [f"{usual}={text}"]
    # Joined, the library "ib" would be the option -lib.
    if flag.takes is Takes.JOINED and match(usual + text) == (flag, text):
        return [usual + text]
    return [usual, text]


def spell(options: Iterable[Option]) -> list[str]:
    """The words that give nvcc these options, each spelled as people usually write it."""
    return [word for name, value in options for word in _spelled(name, value)]


def shell_hazard(options: Iterable[Option]) -> str | None:
    """A value that nvcc would hand to its shell as more than text."""
    for name, value in options:
        text = name if value is None else value
        if name == "-D":
            inert = is_inert_when_quoted(text.replace('"', ""))
        elif name in (*TEXT_OPTIONS, "-ccbin"):
            inert = is_inert_when_quoted(text)
        elif name == "-Xcompiler":
            inert = is_plain(text)
        else:
            inert = is_plain(re.sub(r"[ \"']", "", text))
        if not inert:
            return text
    return None


def refuse_hazard(text: str | None) -> None:
    if text is not None:
        raise UsageError(
            f"nvcc would run part of {text!r} as a shell command",
            "use a name or value without $, `, quotes, backslashes or shell operators",
        )


def names_a_file(text: str) -> bool:
    """Whether flags for one of NVIDIA's compilers make it use a file, which none of them lists."""
    return "/" in text or names_options_file(text)


def names_options_file(text: str) -> bool:
    return _TOOL_OPTIONS_FILE.search(text) is not None


def untracked_option(options: Iterable[Option]) -> str | None:
    """An option that makes nvcc, or a tool that it runs, use files which no depfile lists."""
    for_host = []
    for name, value in options:
        if name in _UNTRACKED:
            return _spelled(name, None)[0]
        if name == "-Xcompiler":
            for_host.append(value or "")
        elif name not in BY_SPELLING:
            for_host.append(name)  # where -forward-unknown-to-host-compiler sends it
        elif name in _FORWARDING:
            is_untracked = names_a_file if name in _TO_COMPILERS else names_options_file
            if is_untracked(value or ""):
                return f"{name} {value}"
    return host.untracked_flag(for_host)


def _target_pairs(arch: str, codes: str, value: str) -> list[tuple[str, str]]:
    found = re.findall(r"(?:sm|compute|lto)_[0-9]+[af]?", codes)
    if not found or not re.fullmatch(r"[0-9]+[af]?", arch):
        raise ValueError(value)
    return [(arch, code) for code in found]


def named_targets(options: Sequence[Option]) -> tuple[list[tuple[str, str]], list[str]]:
    """The targets of `-gencode`, `-arch` and `-code`, as nvcc reads them.

    These are pairs of a virtual architecture and the code made from it, such as ("80", "sm_86"),
    and the keywords that only a toolkit can expand. A value that names no target is a ValueError.
    """
    pairs: list[tuple[str, str]] = []
    keywords: list[str] = []
    for value in values(options, "-gencode"):
        virtual = re.search(r"arch=[\\\"']*(?:compute|lto)_(\w+)", value)
        pairs += _target_pairs(virtual[1] if virtual else "", value.partition("code=")[2], value)
    for value in values(options, "-arch")[-1:]:
        arch, codes = value.partition("_")[2], ",".join(values(options, "-code"))
        if value in _TARGET_KEYWORDS:
            keywords.append(value)
            continue
        pairs += _target_pairs(arch, codes or f"{value},compute_{arch}", value)
        if not codes and value.startswith("sm_") and arch.endswith(("a", "f")):
            # nvcc adds PTX that later GPUs can run.
            pairs.append((arch[:-1], f"compute_{arch[:-1]}"))
    return list(dict.fromkeys(pairs)), keywords


def _with_options_files(
    words: Sequence[str], cwd: Path, files: list[str], including: tuple[str, ...] = ()
) -> Iterator[Argument]:
    """Each file is parsed alone, since nvcc looks for no value beyond a file's end."""
    for argument in arguments(words):
        if argument.name.startswith("@"):
            raise UsageError(
                f"nvcc takes no response file in the form {argument.name}",
                f"write --options-file {argument.name[1:]}",
            )
        if argument.name != "-optf":
            yield argument
            continue
        for name in values(options_of(argument), "-optf"):
            path = response_files.locate(name, cwd)
            contents = response_files.nvcc_words(response_files.read(path, including), path)
            files.append(path)
            yield from _with_options_files(contents, cwd, files, (*including, path))


def expand_response_files(
    words: Sequence[str], cwd: Path
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """`words` with the contents of each response file in its place, and the paths of those files.

    These are nvcc's own `--options-file`, and the host compiler's in `-Xcompiler @file`.
    """
    expanded: list[str] = []
    files: list[str] = []
    host_flags: list[str] = []
    for argument in _with_options_files(words, cwd, files):
        spelled: Sequence[str] = argument.words
        if argument.name == "-Xcompiler":
            given = _host_words(argument.value or "")
            # The earlier flags tell whether the first of these is a value.
            in_place, read = host.expand_response_files([*host_flags, *given], cwd)
            added = in_place[len(host_flags) :]
            if list(added) != given:
                spelled = spell(Option("-Xcompiler", flag) for flag in added)
            host_flags += added
            files += read
        expanded += spelled
    return tuple(expanded), tuple(dict.fromkeys(files))


def _depfile(last: dict[str, str | None]) -> Depfile | None:
    if not last.keys() & {"-M", "-MM", "-MD", "-MMD"}:
        return None
    target = last.get("-MT")
    return Depfile(
        system_headers=not last.keys() & {"-MM", "-MMD"},
        path=last.get("-MF"),
        targets=() if target is None else (target,),
        phony_targets="-MP" in last,
    )


def parse_command(argv: Sequence[str], cwd: Path) -> Command:
    """Read a command line of nvcc that is to run in `cwd`.

    `-dc` is the action "compile" with `-rdc=true` among the flags.
    """
    words, files = expand_response_files(argv[1:], cwd)
    given = arguments(words)
    last = {name: value for name, value, _ in given}  # of two values, nvcc takes the later
    asked = [action for action, names in _ACTIONS.items() if last.keys() & names]
    action: Action = asked[0] if asked else "link"
    depfile = _depfile(last)
    # These actions stand for several flags, so those that were given have to stay.
    keeps_phases = action in ("query", "device-code")
    inputs: list[str] = []
    flags: list[str] = []
    for name, _, spelled in given:
        if not name.startswith("-") or name == "-":
            inputs.append(name)
        elif name in ("-dc", "-dw"):
            flags.append("-rdc=true" if name == "-dc" else "-rdc=false")
        elif name in _PHASES:
            flags += spelled if keeps_phases else ()
        elif name not in ("-o", "-x") and not (depfile and name in _DEPENDENCY):
            flags += spelled
    return Command(
        program=argv[0],
        action=action,
        inputs=tuple(inputs),
        output=last.get("-o"),
        language=last.get("-x"),
        depfile=depfile,
        flags=tuple(flags),
        response_files=files,
    )
