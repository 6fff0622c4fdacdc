"""Puts a built file where it belongs."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import time
from pathlib import Path

from gpubuild.engine.cache.store import write_atomically
from gpubuild.errors import BuildError

_MAX_LINKS = 40  # as many as Linux follows
_READER_SECONDS = 5.0  # how long a FIFO's reader may take to open it


def holds(path: Path, data: bytes) -> bool:
    """Whether `path` is a plain file with this content."""
    try:
        found = path.stat()
        same_size = stat.S_ISREG(found.st_mode) and found.st_size == len(data)
        return same_size and path.read_bytes() == data
    except OSError:
        return False


def _own_descriptor(path: Path) -> int | None:
    """The descriptor that a path such as /dev/stdout stands for. It may lead to a plain file."""
    for _ in range(_MAX_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not os.path.islink(path):
            break
        path = path.parent / os.readlink(path)
    return None


def is_stream(path: Path) -> bool:
    """Whether `path` is one to write into and never to replace, like /dev/null or a FIFO."""
    with contextlib.suppress(OSError):
        if path.is_char_device() or path.is_fifo():
            return True
    return _own_descriptor(path) is not None


def _open_stream(path: Path) -> int:
    if (descriptor := _own_descriptor(path)) is not None:
        return os.dup(descriptor)  # which keeps its position, so `>>` still appends
    deadline = time.monotonic() + _READER_SECONDS
    while True:
        try:
            # Without O_NONBLOCK, a FIFO that nothing reads would hold the build for ever.
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            if error.errno != errno.ENXIO or not path.is_fifo():
                raise
            if time.monotonic() > deadline:
                raise BuildError(
                    f"cannot write {path}: it is a FIFO, and nothing reads it",
                    "start its reader first, or name a file",
                ) from None
            time.sleep(0.05)
        else:
            os.set_blocking(descriptor, True)
            return descriptor


def place(data: bytes, path: Path, executable: bool) -> None:
    """Replace `path` atomically. An equal file is left alone, so that its time stays.

    An executable file is executable wherever it is readable. A stream is written into.
    """
    try:
        if is_stream(path):
            with open(_open_stream(path), "wb") as stream:
                stream.write(data)
            return
        if path.exists() and not path.is_file():
            raise BuildError(f"cannot write {path}: it is a folder, disk or socket", "name a file")
        if not holds(path, data):
            write_atomically(str(path), data, 0o777 if executable else 0o666)
        mode = stat.S_IMODE(path.stat().st_mode)
        wanted = mode & ~0o111 | ((mode & 0o444) >> 2 if executable else 0)
        if wanted != mode:
            with contextlib.suppress(OSError):  # some file systems have one mode for every file
                path.chmod(wanted)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from error
