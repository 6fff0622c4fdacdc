"""Finds where the author wrote a line of an inline source, which no compiler can know.

The files get no `#line`, as that would tie their cache entries to a place in a Python file.
"""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_PACKAGE = str(Path(__file__).parent.parent)


@dataclass(frozen=True)
class Piece:
    """One text that the caller gave, or that was made from `functions`."""

    argument: str  # such as `cuda_sources`, or `cpp_sources[1]` in a list
    text: str
    file: str
    first_line: int  # in that file


def calling_files() -> list[str]:
    """The Python files and notebook cells on this thread's stack, the innermost first."""
    names = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    return [name for name in dict.fromkeys(names) if not name.startswith(f"{_PACKAGE}/")]


def _comparable(text: str) -> str:
    """What a string has in common with its literal, even after `textwrap.dedent`."""
    return "\n".join(line.replace("\\", "").strip() for line in text.split("\n"))


def origin_of(piece: Piece, callers: Sequence[str]) -> tuple[str, int]:
    """A name for the piece's place, and the line there of its first line.

    That is a Python file if the text stands in one, once. Otherwise it is the argument itself.
    """
    wanted = _comparable(piece.text)
    leading_lines = len(wanted) - len(wanted.lstrip("\n"))
    for caller in callers:
        linecache.checkcache(caller)
        code = _comparable("".join(linecache.getlines(caller)))
        if code.count(wanted.strip("\n")) == 1:
            start = code.index(wanted.strip("\n"))
            return caller, code.count("\n", 0, start) + 1 - leading_lines
    return piece.argument, 1
