"""Reads what a tool printed, and shortens it if it is too long to keep.

One warning in a template can be repeated into hundreds of megabytes. A step's messages go into
memory, the cache, the log and the terminal, so they are shortened once, as they are read.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import IO

_ERROR = re.compile(
    r"""
      \b(?:error|fatal)\b (?:\ \#[\w-]+)? \ *:    # a.cu(3): error #20011-D: or ptxas fatal   :
    | \bError:                                    # the assembler
    | undefined\ reference | multiple\ definition | cannot\ find        # the linker
    | hidden\ symbol | recompile\ with\ -fPIC
    """,
    re.VERBOSE,
)
# Every match of _ERROR holds one of these. Looking for them is fifty times quicker.
_ERROR_HINTS = (
    b"rror",
    b"fatal",
    b"undefined r",
    b"multiple d",
    b"cannot f",
    b"hidden s",
    b"-fPIC",
)
_REMARK = re.compile(r"\b(?:warning|note|remark)(?: #[\w-]+)? *:")

_KEPT_WHOLE_BYTES = 512 << 10
_PART_BYTES = 64 << 10  # of a longer text: its start, the part from its first error on, and its end
_LONGEST_LINE_BYTES = 4 << 10
LEFT_OUT = "bytes of messages are left out"  # marks each gap


def is_error(line: str) -> bool:
    """Whether a line reports an error. A warning or a line of source may only quote the word."""
    match = _ERROR.search(line)
    return bool(match and not line[0].isspace() and not _REMARK.search(line, 0, match.start()))


def _hinted_lines(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the start of each line that may report an error."""
    file.seek(0)
    offset = 0
    while chunk := file.read(_PART_BYTES) + file.readline(_LONGEST_LINE_BYTES):
        if any(hint in chunk for hint in _ERROR_HINTS):
            for line in chunk.splitlines(keepends=True):
                yield offset, line[:_LONGEST_LINE_BYTES]
                offset += len(line)
        while not chunk.endswith(b"\n") and (chunk := file.readline(_PART_BYTES)):
            pass  # the rest of a very long line
        offset = file.tell()


def _first_error_offset(file: IO[bytes]) -> int | None:
    lines = _hinted_lines(file)
    return next((at for at, line in lines if is_error(line.decode(errors="replace"))), None)


def read_messages(file: IO[bytes], failed: bool) -> str:
    """The text of a file of messages. Of a long one: its start, its first error and its end."""
    size = file.seek(0, os.SEEK_END)
    if size <= _KEPT_WHOLE_BYTES:
        file.seek(0)
        return file.read().decode(errors="replace")
    file.seek(size - _PART_BYTES)
    file.readline()  # half a line could pass for an error
    starts = {0, file.tell()}
    if failed and (error := _first_error_offset(file)) is not None:
        starts.add(error)
    parts, position = [], 0
    for start in sorted(starts):
        if start > position:
            parts.append(f"\n[{start - position} {LEFT_OUT}]\n".encode())
            position = start
        file.seek(position)
        parts.append(file.read(start + _PART_BYTES - position))
        position = file.tell()
    return b"".join(parts).decode(errors="replace")
