"""Make-style dependency files, as compilers write them."""

from __future__ import annotations

import re

_WORD = re.compile(r"(?:\\+[ \t]|[^ \t\r\n])+")
_BLANK = re.compile(r"(\\+)([ \t])")


def _words(line: str) -> list[str]:
    words = []
    for chunk in _WORD.findall(line):
        if "\\" not in chunk and "$" not in chunk and "\0" not in chunk:
            words.append(chunk)
            continue
        # An odd run of backslashes escapes the blank; an even run ends the word.
        text = _BLANK.sub(
            lambda m: m[1][: len(m[1]) // 2] + (m[2] if len(m[1]) % 2 else "\0"), chunk
        )
        words += text.replace("\\#", "#").replace("$$", "$").split("\0")
    return [word for word in words if word]


def parse_depfile(text: str) -> list[str]:
    """The prerequisites of every rule, each once."""
    found: dict[str, None] = {}
    for line in re.sub(r"\\\r?\n", " ", text).split("\n"):
        rule = re.split(r":(?:[ \t\r]|$)", line, maxsplit=1)
        if len(rule) == 2:
            found.update(dict.fromkeys(_words(rule[1])))
    return list(found)
