"""Reads response files. gcc, clang and nvcc each split one into words in their own way."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpubuild.errors import UsageError

# -I"a b" '-DA=1 2' -DB=\"x\"
_HOST_WORD = re.compile(
    r"""
    (?: \\.
      | " (?: \\. | [^"\\] )* "?    # the end of the file closes a quote
      | ' (?: \\. | [^'\\] )* '?    # unlike a shell's, these leave a backslash its meaning
      | [^ \t\r\n"'\\]
    )+
    """,
    re.VERBOSE | re.DOTALL,
)
# The parts of such a word that are not plain text: \" or "a b" or 'a b'
_HOST_QUOTING = re.compile(
    r"""
      \\ (?P<escaped> . )
    | " (?P<double> (?: \\. | [^"\\] )* ) "?
    | ' (?P<single> (?: \\. | [^'\\] )* ) '?
    """,
    re.VERBOSE | re.DOTALL,
)
# -I"a b" -DA=1\ 2
_NVCC_WORD = re.compile(
    r"""
    (?P<word> (?: \\. | " (?: \\. | [^"\\] )* " | [^ \t\r\n"\\] )+ )
    | (?P<stray> ["\\] )
    """,
    re.VERBOSE | re.DOTALL,
)
_BYTE_ORDER_MARKS = tuple(
    map(os.fsdecode, (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
)


def unescaped(text: str) -> str:
    """`text` with one level of backslashes taken away."""
    return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)


def locate(name: str, cwd: Path) -> str:
    """A file's absolute path. Even a name in another response file is relative to `cwd`."""
    return str(cwd.absolute() / name)


def read(path: str, including: Sequence[str]) -> str:
    """The text of a response file, which was reached through the files in `including`."""
    try:
        text = os.fsdecode(Path(path).read_bytes())
        is_cycle = any(os.path.samefile(path, outer) for outer in including)
    except OSError as error:
        raise UsageError(f"the response file {path} cannot be read: {error.strerror}") from None
    if is_cycle:
        raise UsageError(f"the response file {path} includes itself")
    return text


def _without_quoting(match: re.Match[str]) -> str:
    return match["escaped"] or unescaped(match["double"] or match["single"] or "")


def host_words(text: str) -> list[str] | None:
    """The words that gcc and clang find in a response file, or None if the two would disagree.

    Only clang skips a byte order mark, drops an empty word, keeps a last backslash and reads past
    a NUL. Only gcc splits at a form feed or a vertical tab.
    """
    last_backslashes = len(text) - len(text.rstrip("\\"))
    if text.startswith(_BYTE_ORDER_MARKS) or re.search(r"[\0\f\v]", text) or last_backslashes % 2:
        return None
    words = [_HOST_QUOTING.sub(_without_quoting, word) for word in _HOST_WORD.findall(text)]
    return words if all(words) else None


def nvcc_words(text: str, path: str) -> list[str]:
    """The words that nvcc finds in an options file. A single quote is plain text to it."""
    if text.startswith(_BYTE_ORDER_MARKS):
        raise UsageError(
            f"nvcc cannot read the options file {path}, which starts with a byte order mark",
            "save it as UTF-8 without one",
        )
    words = []
    for match in _NVCC_WORD.finditer(text.partition("\0")[0]):
        if match["stray"]:
            raise UsageError(f"the options file {path} has a stray {match['stray']}")
        # nvcc removes the escapes first and the quotes afterwards, so \" does not survive.
        words.append(re.sub(r'(?<!\\)"', "", unescaped(match["word"])))
    return words
