"""The cores and memory that this process may really use, cgroup limits included."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from gpubuild.errors import ToolchainError

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _cgroups(controller: str) -> Iterator[Path]:
    """Our cgroup and its ancestors, in either hierarchy. A limit on any of them binds us."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_CGROUP_ROOT / controllers / part for part in (own, *own.parents))


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                words = [word for name in names for word in (group / name).read_text().split()]
                quota, period = map(int, words)
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores


def available_memory_mb() -> int:
    try:
        import psutil
    except ModuleNotFoundError:
        # `gpubuild run` lends its own, but a free-threaded Python cannot load that build.
        raise ToolchainError(
            f"gpubuild needs psutil, and {sys.executable} does not have it",
            "install psutil for that Python, or use `gpubuild install`, which fetches it",
        ) from None

    available = int(psutil.virtual_memory().available)
    for group in _cgroups("memory"):
        for limit, used, prefix in (
            ("memory.max", "memory.current", ""),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            with contextlib.suppress(OSError, ValueError):
                room = int((group / limit).read_text()) - int((group / used).read_text())
                stat = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                # The kernel gives up file pages before it kills anything.
                room += sum(int(stat.get(f"{prefix}{k}_file", 0)) for k in ("active", "inactive"))
                available = min(available, room)
    return max(available, 0) >> 20
