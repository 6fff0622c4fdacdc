"""Carries a build's lines to `gpubuild run`, past an installer that hides its backend's output."""

from __future__ import annotations

import contextlib
import json
import os

FILE_VARIABLE = "_GPUBUILD_RELAY"
STREAM_VARIABLE = "_GPUBUILD_STDERR"


def stream_identity() -> str:
    with contextlib.suppress(OSError):
        stat = os.fstat(2)
        return f"{stat.st_dev}:{stat.st_ino}"
    return ""


def relay(kind: str, text: str) -> None:
    """`kind` is `line` or `error`. Text that the user can see already is passed on as `seen`."""
    if path := os.environ.get(FILE_VARIABLE):  # noqa: TID251
        if os.environ.get(STREAM_VARIABLE) == stream_identity():  # noqa: TID251
            kind, text = "seen", ""
        with contextlib.suppress(OSError), open(path, "a", encoding="ascii") as file:
            file.write(json.dumps([kind, text]) + "\n")
