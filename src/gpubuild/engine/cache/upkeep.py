"""Measures the local cache, and deletes its least recently used files to keep it within a limit.

`gpubuild cache` calls this, and so does the end of a build. It is safe while another build runs,
because a build that finds a file gone makes it again.
"""

from __future__ import annotations

import contextlib
import math
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpubuild.engine.cache.store import FORMAT

# The cache may have been pointed at a folder that also holds a user's files. So a file is counted
# or deleted only if gpubuild could have given it its path, here relative to the format's folder.
_OWN_FOLDERS = ("blobs", "records", "locks", "logs", "jit", "kernels")
_OWN_PATH = re.compile(
    r"""
      (?:blobs|records) / [0-9a-f]{2} / [0-9a-f]{64}
    | locks / [0-9a-f]{4}
    | logs / [0-9]{8}-[0-9]{6}-[0-9]+-[0-9]+\.log       # logs/20260131-093000-4371-783632.log
    | jit / [0-9a-f]{32} / \w+ (?: \.(?:so|cpp|cu|hip|sycl|mm|metal) )?
    | kernels / [0-9a-f]{32} / \w+ - (?: all | [0-9a-f]{8} ) (?: \.lock )?
    | .+ / \.gpubuild-[0-9a-f]{16}\.partial
    """,
    re.VERBOSE,
)
# A lock or a half-written file that is older than this was left by a build that died.
_ABANDONED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Usage:
    files: int
    bytes: int


class _CacheFile(NamedTuple):
    last_used: float  # first, so that sorting puts the least recently used file first
    size: int
    path: str


def _deletable_files(cache: Path) -> Iterator[_CacheFile]:
    root = os.path.join(cache, FORMAT, "")
    for kind in _OWN_FOLDERS:
        for folder, _, names in os.walk(root + kind):
            for name in names:
                path = os.path.join(folder, name)
                if not _OWN_PATH.fullmatch(path, len(root)):
                    continue
                with contextlib.suppress(OSError):
                    stat = os.stat(path)
                    may_be_in_use = kind == "locks" or name.endswith((".partial", ".lock"))
                    is_abandoned = time.time() - stat.st_mtime > _ABANDONED_SECONDS
                    if not may_be_in_use or is_abandoned:
                        yield _CacheFile(stat.st_mtime, stat.st_size, path)


def usage(cache: Path) -> Usage:
    sizes = [file.size for file in _deletable_files(cache)]
    return Usage(len(sizes), sum(sizes))


def trim(cache: Path, limit: int) -> Usage:
    """Delete the least recently used files until the rest fit in `limit` bytes.

    A limit of 0 deletes empty files too. Returns how much was deleted.
    """
    files = sorted(_deletable_files(cache))
    excess = sum(file.size for file in files) - limit
    deleted_sizes = []
    for file in files:
        if excess <= 0 and limit != 0:
            break
        with contextlib.suppress(FileNotFoundError):
            os.unlink(file.path)
            deleted_sizes.append(file.size)
        excess -= file.size
    return Usage(len(deleted_sizes), sum(deleted_sizes))


def trim_when_due(cache: Path, added: int, limit: int) -> None:
    """Note that a build added `added` bytes, and trim the cache if it has grown enough.

    Walking the whole cache is slow, so each build only appends its figure to a tally. When that
    passes a tenth of the limit, the cache is trimmed far enough to leave room for another tenth.
    """
    tally = cache / FORMAT / "added"
    headroom = _headroom(limit)
    with contextlib.suppress(OSError):
        with tally.open("a+", errors="replace") as file:
            print(added, file=file)
            file.seek(0)
            growth = sum(int(word) for word in file.read().split() if word.isdecimal())
        if growth > headroom:
            tally.unlink()
            trim(cache, limit - headroom)


def _headroom(limit: int) -> int:
    return limit // 10


def misfit_warning(used: int, limit: int) -> str | None:
    """What to tell the user if trimming would delete some of the `used` bytes of one build."""
    if used <= limit - _headroom(limit):
        return None
    # Twice the size leaves room for edits, and for one other configuration.
    enough = math.ceil(2 * used / 2**20)
    return (
        f"this build takes {used / 2**20:,.1f} MB of the cache, which is trimmed to"
        f" {(limit - _headroom(limit)) / 2**20:,.1f} MB, so the next build will repeat some of it"
        f"\nfix: set GPUBUILD_CACHE_SIZE={enough}M, or more"
    )
