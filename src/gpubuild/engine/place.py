"""Puts a built file where it belongs."""

from __future__ import annotations

import contextlib
import stat
from pathlib import Path

from gpubuild.engine.cache.store import write_atomically
from gpubuild.errors import BuildError


def _holds(path: Path, data: bytes) -> bool:
    try:
        return path.stat().st_size == len(data) and path.read_bytes() == data
    except OSError:
        return False


def place(data: bytes, path: Path, executable: bool) -> None:
    """Replace `path` atomically. An equal file is left alone, so that its time stays.

    An executable file is executable wherever it is readable.
    """
    try:
        if not _holds(path, data):
            write_atomically(str(path), data, 0o777 if executable else 0o666)
        mode = stat.S_IMODE(path.stat().st_mode)
        wanted = mode & ~0o111 | ((mode & 0o444) >> 2 if executable else 0)
        if wanted != mode:
            with contextlib.suppress(OSError):  # some file systems have one mode for every file
                path.chmod(wanted)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from error
