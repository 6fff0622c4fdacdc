"""nvcc's command line as a list of options, so that no word is mistaken for another's value."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpubuild.errors import UsageError
from gpubuild.flags.shell import is_inert_when_quoted, split_words

_LONG_NAMES = {
    "--compiler-bindir": "-ccbin",
    "--compiler-options": "-Xcompiler",
    "--define-macro": "-D",
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--include-path": "-I",
    "--library": "-l",
    "--library-path": "-L",
    "--linker-options": "-Xlinker",
    "--nvlink-options": "-Xnvlink",
    "--options-file": "-optf",
    "--pre-include": "-include",
    "--ptxas-options": "-Xptxas",
    "--relocatable-device-code": "-rdc",
    "--std": "-std",
    "--system-include": "-isystem",
    "--threads": "-t",
    "--undefine-macro": "-U",
}
_TAKES_VALUE = {*_LONG_NAMES.values(), "-Xcicc", "-Xcudafe", "-Xfatbin"}
_JOINED = re.compile(r"(-[DUIL]|-t(?=[0-9]+$))(.+)", re.S)
PATH_OPTIONS = ("-I", "-isystem", "-include")
TEXT_OPTIONS = (*PATH_OPTIONS, "-D", "-U", "-L")  # nvcc puts these values in double quotes
_PLAIN = re.compile(r"[\w@%+=:,./\[\]-]*")


class Option(NamedTuple):
    """One value, already split at commas and unquoted where nvcc would do so."""

    name: str
    value: str | None = None


def is_plain(word: str) -> bool:
    """Whether a shell takes `word` as it stands."""
    return _PLAIN.fullmatch(word) is not None


def _list_items(value: str) -> list[str]:
    return re.findall(r'(?:\\.|"[^"]*"|[^,])+', value, re.S)


def _unescaped(item: str) -> str:
    return re.sub(r"\\(.)", r"\1", item, flags=re.S)


def macro_as_nvcc_reads(item: str) -> str:
    """nvcc takes one level of backslashes away, and the double quotes of its shell another."""
    return re.sub(r"\\([\\$`])", r"\1", _unescaped(item))


def _options(name: str, value: str) -> Iterator[Option]:
    if name == "-Xcompiler":
        whole = re.fullmatch(r'"([^"]*)"', value)
        try:
            words = split_words(_unescaped(" ".join(_list_items(whole[1] if whole else value))))
        except ValueError as error:
            raise UsageError(f"-Xcompiler cannot be read: {error}") from None
        yield from (Option(name, word) for word in words)
    elif name == "-D":
        yield from (Option(name, macro_as_nvcc_reads(item)) for item in _list_items(value))
    elif name in TEXT_OPTIONS:
        for item in _list_items(value):
            yield Option(name, item.replace("\\,", ",").strip('"'))
    elif name.startswith("-X"):
        yield Option(name, value.replace('\\"', '"'))
    else:
        yield Option(name, value)


def parse_options(flags: Sequence[str]) -> list[Option]:
    options: list[Option] = []
    words = iter(flags)
    for word in words:
        spelled, separator, value = re.split(r"([= ]|$)", word, maxsplit=1)
        name = _LONG_NAMES.get(spelled, spelled)
        if name in _TAKES_VALUE:
            given = value if separator else next(words, None)
            if given is None:
                raise UsageError(f"the nvcc flag {word} has no value")
            options += _options(name, given)
        elif joined := _JOINED.fullmatch(word):
            options += _options(joined[1], joined[2])
        elif word:
            options.append(Option(word))
    return options


def values(options: Iterable[Option], name: str) -> list[str]:
    return [option.value or "" for option in options if option.name == name]


def spell(options: Iterable[Option]) -> list[str]:
    """The words that give nvcc these options."""
    words = []
    for name, value in options:
        if value is None:
            words.append(name)
        elif name in ("-D", "-U", "-I", "-L", "-l"):
            words.append(name + value.replace(",", "\\,"))
        elif name == "-Xcompiler":
            words += [name, value.replace(",", "\\,")]
        else:
            words += [f"{name}={value}"] if name in ("-std", "-gencode", "-rdc") else [name, value]
    return words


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
