"""Text as a POSIX shell would read it. No shell is ever started."""

from __future__ import annotations

import re

_PIECE = re.compile(r'"((?:[^"\\]|\\.)*)"|\'([^\']*)\'|\\(.)|([^\s"\'\\]+)|(\s+)|(.)', re.S | re.A)

_SHELL_ACTIVE = re.compile(r"[$`\"\\\n]")


def is_inert_when_quoted(text: str) -> bool:
    """Whether `text` stays text inside the double quotes of nvcc's shell commands."""
    return not _SHELL_ACTIVE.search(text)


def split_words(line: str) -> list[str]:
    """Split as a shell would, but expand nothing. Raises ValueError for an open quote."""
    words: list[str] = []
    fresh = True
    for match in _PIECE.finditer(line):
        double, single, escaped, bare, blank, stray = match.groups()
        if stray is not None:
            raise ValueError(f"unbalanced {stray} in {line!r}")
        if blank is None:
            if fresh:
                words.append("")
            quoted = re.sub(r'\\([$`"\\])', r"\1", double or "")
            words[-1] += quoted or single or escaped or bare or ""
        fresh = blank is not None
    return words
