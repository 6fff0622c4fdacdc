"""Text as a POSIX shell would read it. No shell is ever started."""

from __future__ import annotations

import re

# -D"A=\$1"'b c'\ d e
_PIECE = re.compile(
    r"""
      " (?P<double> (?: [^"\\] | \\. )* ) "
    | ' (?P<single> [^']* ) '
    | \\ (?P<escaped> . )
    | (?P<bare> [^\s"'\\]+ )
    | (?P<blank> \s+ )
    | (?P<stray> . )      # a quote that is never closed, or a last backslash
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)

_SHELL_ACTIVE = re.compile(r"[$`\"\\\n]")


def is_inert_when_quoted(text: str) -> bool:
    """Whether `text` stays text inside the double quotes of nvcc's shell commands."""
    return not _SHELL_ACTIVE.search(text)


def split_words(line: str) -> list[str]:
    """Split as a shell would, but expand nothing. Raises ValueError for an open quote."""
    # shlex.split keeps the backslash of \$ and \` in double quotes. A shell removes it, and nvcc
    # writes both.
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
