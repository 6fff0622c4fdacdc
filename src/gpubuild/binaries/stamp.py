"""The stamp: what a binary was built with, as JSON between two markers in its data."""

from __future__ import annotations

import json
import mmap
from collections.abc import Mapping
from typing import Any

VERSION = 1
_MARKER = b"@(#)gpubuild stamp "
_MAX_BYTES = 1 << 20


def stamp_source(facts: Mapping[str, Any]) -> bytes:
    """C++ that holds the stamp and exports nothing. `retain` saves it from --gc-sections."""
    text = _MARKER + json.dumps({"version": VERSION, **facts}, separators=(",", ":")).encode()
    # Numbers leave no character of a flag for the compiler to interpret.
    numbers = ",".join(map(str, b"\0" + text + b"\0"))
    declaration = "static const unsigned char gpubuild_stamp[] __attribute__((used, retain))"
    return f"{declaration} = {{{numbers}}};\n".encode()


def read_stamp(data: bytes | mmap.mmap) -> dict[str, Any] | None:
    """None for a binary of another builder's, and for a damaged stamp."""
    start = data.find(b"\0" + _MARKER + b"{")
    if start < 0:
        return None
    start += 1 + len(_MARKER)
    try:
        stamp: dict[str, Any] = json.loads(data[start : start + _MAX_BYTES].partition(b"\0")[0])
    except (ValueError, RecursionError):
        return None
    return stamp
