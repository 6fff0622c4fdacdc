r"""Parses the Make-style dependency files in which compilers list the files that they read.

The cache learns a step's headers from these. A depfile looks like this:

    unit: a.cpp include/a.h \
      with\ space.h price$$.h number\#1.h
"""

from __future__ import annotations

import re

_LINE_CONTINUATION = re.compile(r"\\\r?\n")
# The colon in `unit: a.cpp`. One that no blank follows is part of a name.
_RULE_COLON = re.compile(r":(?:[ \t\r]|$)")
# `a.h` or `with\ space.h`
_WORD = re.compile(
    r"""
    (?: \\+ [ \t]      # a blank after backslashes, which `_unescape_blank` looks at later
      | [^ \t\r\n]
    )+
    """,
    re.VERBOSE,
)
_BACKSLASHES_AND_BLANK = re.compile(r"(\\+)([ \t])")
# Marks the end of a word while escapes are being removed. No path can hold a NUL.
_WORD_END = "\0"


def _unescape_blank(match: re.Match[str]) -> str:
    """Each pair of backslashes means one. An odd one left over makes the blank part of the name."""
    backslashes, blank = match.groups()
    pairs, blank_is_escaped = divmod(len(backslashes), 2)
    return "\\" * pairs + (blank if blank_is_escaped else _WORD_END)


def _file_names(prerequisites: str) -> list[str]:
    names = []
    for word in _WORD.findall(prerequisites):
        if "\\" not in word and "$" not in word and _WORD_END not in word:
            names.append(word)  # nearly every path takes this quicker way
            continue
        unescaped = _BACKSLASHES_AND_BLANK.sub(_unescape_blank, word)
        unescaped = unescaped.replace("\\#", "#").replace("$$", "$")
        names += unescaped.split(_WORD_END)
    return [name for name in names if name]


def parse_depfile(text: str) -> list[str]:
    """Return the prerequisites of all the rules, in order and without repeats."""
    names = []
    for line in _LINE_CONTINUATION.sub(" ", text).split("\n"):
        if colon := _RULE_COLON.search(line):
            names += _file_names(line[colon.end() :])
    return list(dict.fromkeys(names))
