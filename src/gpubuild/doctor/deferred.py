"""What `inspect` says of a library whose kernels are compiled on demand."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from gpubuild.backends.cuda.on_demand.archive import Archive, UnreadableArchive
from gpubuild.backends.cuda.on_demand.description import Description
from gpubuild.backends.cuda.on_demand.ready import WHOLE, Slot
from gpubuild.backends.cuda.on_demand.tools import require_toolkit
from gpubuild.binaries.devicecode import Image, ImageSet
from gpubuild.binaries.elf import Damaged, mapped
from gpubuild.doctor.findings import Problem
from gpubuild.engine.cache.store import cache_dir
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.machine.machine import Machine
from gpubuild.pipeline.deferred_sources import read_descriptions


@dataclass
class DeferredKernels:
    """Its fields are the keys of `on_demand` in `inspect --json`."""

    kernels: int = 0
    ready: dict[str, int] = field(default_factory=dict)  # how many the cache has, by target


def deferred_sources(library: Path) -> dict[str, Description]:
    try:
        with mapped(library) as data:
            return read_descriptions(Archive.inside(data))
    except UnreadableArchive as error:
        raise Damaged(f"its kernels are compiled on demand, and {error}") from None


def promised_images(source: Description) -> ImageSet:
    return frozenset(map(Image, source.targets))


def _ready(key: str, source: Description, target: str, machine: Machine) -> int:
    with contextlib.suppress(UsageError):  # there may be no cache
        cache = cache_dir(machine.environment)
        if Slot(key, target, WHOLE).read(cache):
            return len(source.kernels)
        return sum(bool(Slot(key, target, name).read(cache)) for name in source.kernels)
    return 0


def count_kernels(sources: dict[str, Description], machine: Machine) -> DeferredKernels:
    counts = DeferredKernels()
    for key, source in sources.items():
        counts.kernels += len(source.kernels)
        for target in source.targets:
            ready = _ready(key, source, target, machine)
            counts.ready[target] = counts.ready.get(target, 0) + ready
    return counts


def toolkit_problems(sources: dict[str, Description], machine: Machine) -> list[Problem]:
    """A missing toolkit matters only to a source that is not yet compiled for any target."""
    for key, source in sources.items():
        if all(_ready(key, source, each, machine) < len(source.kernels) for each in source.targets):
            try:
                require_toolkit(source, machine)
            except ToolchainError as error:
                return [Problem(error.cause, error.fix or "")]
            break
    return []
