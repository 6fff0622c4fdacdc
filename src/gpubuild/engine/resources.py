"""Finds how many cores and how much memory this process may use.

The default number of jobs and the scheduler's memory budget come from here. In a container the
machine's totals are too high, so the limits of cgroups, both v1 and v2, are applied as well.
"""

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
# The files that give a CPU quota and its period: together in cgroup v2, and apart in v1.
_CPU_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
# The limit's file, the usage's file, and the prefix of the keys in memory.stat: for v2, then v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and its ancestors, whose limits all apply."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            # A line is "4:cpu,cpuacct:/docker/1f" in v1, and "0::/user.slice" in v2.
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_CGROUP_ROOT / controllers / part for part in (own, *own.parents))


def _allowed_cores() -> list[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return sorted(affinity(0) if affinity else range(os.cpu_count() or 1))


def _cpu_quotas() -> Iterator[tuple[Path, int]]:
    """Yield each cgroup that has a CPU quota, with the number of cores that it amounts to."""
    for group in _cgroups("cpu"):
        for names in _CPU_QUOTA_FILES:
            # With no quota, v2 says "max", which raises ValueError, and v1 says -1.
            with contextlib.suppress(OSError, ValueError):
                words = [word for name in names for word in (group / name).read_text().split()]
                quota, period = map(int, words)
                if quota > 0:
                    yield group, math.ceil(quota / period)


def usable_cores() -> int:
    """Return the number of cores that the CPU affinity and any CPU quota allow."""
    return min([len(_allowed_cores()), *(cores for _, cores in _cpu_quotas())])


def confinement() -> tuple[list[int], list[int]]:
    """Return a value that is equal for processes which share the same cores and the same limits.

    It holds the allowed cores and the limiting cgroups. Those are given by their inodes, as their
    paths differ between containers.
    """
    groups = [group for group, _ in _cpu_quotas()]
    machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _cgroups("memory"):
        for limit_file, _, _ in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                if int((group / limit_file).read_text()) < machine_bytes:
                    groups.append(group)
    return _allowed_cores(), [group.stat().st_ino for group in groups]


def available_memory_mb() -> int:
    """Return how much more memory can be taken now, within the machine's and cgroups' limits."""
    try:
        import psutil
    except ModuleNotFoundError:
        # `gpubuild run` offers its own psutil, but a free-threaded Python cannot load that build.
        raise ToolchainError(
            f"gpubuild needs psutil, and {sys.executable} does not have it",
            "install psutil for that Python, or use `gpubuild install`, which fetches it",
        ) from None

    available = int(psutil.virtual_memory().available)
    for group in _cgroups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                limit = int((group / limit_file).read_text())
                used = int((group / usage_file).read_text())
                available = min(available, limit - used + _page_cache_bytes(group, prefix))
    return max(available, 0) >> 20


def _page_cache_bytes(group: Path, prefix: str) -> int:
    """Cached files count as used, but the kernel drops them before it kills any process."""
    lines = (group / "memory.stat").read_text().splitlines()
    stat = dict(map(str.split, lines))
    return int(stat.get(f"{prefix}active_file", 0)) + int(stat.get(f"{prefix}inactive_file", 0))
