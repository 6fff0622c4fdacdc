"""Carries a build's lines to `gpubuild run`, past an installer that hides its backend's output."""

from __future__ import annotations

import contextlib
import json
import os

FILE_VARIABLE = "_GPUBUILD_RELAY"
STREAM_VARIABLE = "_GPUBUILD_STDERR"
# The kind of message by which a launcher names the source that it has finished.
COMPILED = "compiled"


def stream_identity() -> str:
    with contextlib.suppress(OSError):
        stat = os.fstat(2)
        return f"{stat.st_dev}:{stat.st_ino}"
    return ""


def relay(kind: str, text: str) -> None:
    """A `line` or an `error` that the user can see already is passed on as `seen`."""
    if path := os.environ.get(FILE_VARIABLE):  # noqa: TID251
        is_visible = os.environ.get(STREAM_VARIABLE) == stream_identity()  # noqa: TID251
        if is_visible and kind != COMPILED:
            kind, text = "seen", ""
        with contextlib.suppress(OSError), open(path, "a", encoding="ascii") as file:
            file.write(json.dumps([kind, text]) + "\n")
