"""Writes and reads the stamp: a record, inside a binary, of what the binary was built with.

The stamp is a marker followed by JSON, with a NUL on each side. It is found by searching the bytes,
so it works in any executable format. `pipeline/stamping.py` decides what it says. The import guard
and `gpubuild inspect` rely on it.
"""

from __future__ import annotations

import json
import mmap
from collections.abc import Mapping
from typing import Any

VERSION = 1
_MARKER = b"@(#)gpubuild stamp "
_MAX_BYTES = 1 << 20


def stamp_source(facts: Mapping[str, Any]) -> bytes:
    """Return C++ source that holds the stamp and exports no symbol.

    Nothing refers to the array, so it needs `retain` to survive the linker's --gc-sections.
    """
    text = _MARKER + json.dumps({"version": VERSION, **facts}, separators=(",", ":")).encode()
    # Writing the bytes as numbers avoids escaping quotes and backslashes for the compiler.
    numbers = ",".join(map(str, b"\0" + text + b"\0"))
    declaration = "static const unsigned char gpubuild_stamp[] __attribute__((used, retain))"
    return f"{declaration} = {{{numbers}}};\n".encode()


def read_stamp(data: bytes | mmap.mmap) -> dict[str, Any] | None:
    """Return a binary's stamp, or None if it has none or the stamp is damaged."""
    start = data.find(b"\0" + _MARKER + b"{")
    if start < 0:
        return None
    start += 1 + len(_MARKER)
    text, _, _ = data[start : start + _MAX_BYTES].partition(b"\0")
    try:
        stamp: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return stamp
