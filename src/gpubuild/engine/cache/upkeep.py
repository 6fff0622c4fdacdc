"""Measuring and trimming the cache. Safe beside a running build, which redoes what it loses."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpubuild.engine.cache.store import FORMAT

_ABANDONED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Usage:
    files: int
    bytes: int


def _files(cache: Path) -> Iterator[tuple[float, int, str]]:
    # The folder may be one that holds a user's files too, so look only where we write.
    for top in cache.glob("v*/*"):
        if not re.fullmatch(r"v[0-9]+", top.parent.name):
            continue
        if top.name not in ("blobs", "records", "locks", "logs", "jit"):
            continue
        for folder, _, names in os.walk(top):
            for name in names:
                with contextlib.suppress(OSError):
                    stat = os.stat(path := os.path.join(folder, name))
                    idle = time.time() - stat.st_mtime
                    in_use = top.name == "locks" or name.endswith(".partial")
                    if not in_use or idle > _ABANDONED_SECONDS:
                        yield stat.st_mtime, stat.st_size, path


def usage(cache: Path) -> Usage:
    sizes = [size for _, size, _ in _files(cache)]
    return Usage(len(sizes), sum(sizes))


def trim(cache: Path, limit: int) -> Usage:
    """Delete the least recently used files until `limit` bytes hold the rest."""
    files = sorted(_files(cache))
    excess = sum(size for _, size, _ in files) - limit
    removed = []
    for _, size, path in files:
        if excess <= 0 and limit:
            break
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
            removed.append(size)
        excess -= size
    return Usage(len(removed), sum(removed))


def trim_when_due(cache: Path, added: int, limit: int) -> None:
    """Walk the cache only after it has grown by a tenth of its limit, then make that much room."""
    tally = cache / FORMAT / "added"
    with contextlib.suppress(OSError):
        with tally.open("a+", errors="replace") as file:
            print(added, file=file)
            file.seek(0)
            grown = sum(int(word) for word in file.read().split() if word.isdecimal())
        if grown > limit // 10:
            tally.unlink()
            trim(cache, limit - limit // 10)
