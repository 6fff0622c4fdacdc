"""The CUDA toolkit of a cell. It is of exactly the release that the wheel's name states."""

from __future__ import annotations

import contextlib
import os

from gpubuild.backends.cuda.fetch import store
from gpubuild.backends.cuda.fetch.needs import parts_for_build, parts_for_release
from gpubuild.backends.cuda.fetch.sources import Downloader
from gpubuild.backends.cuda.toolkit import (
    TOOLKIT_VARIABLES,
    Candidate,
    CudaToolkit,
    candidates,
    fetchable,
    probe_toolkit,
)
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError, ToolchainError
from gpubuild.inject.fetching import announce
from gpubuild.inject.wheels.environments import KeptEnvironment
from gpubuild.machine.machine import Machine
from gpubuild.model import Options


def _installed(machine: Machine, release: str | None) -> CudaToolkit | None:
    """The first whole toolkit of that release, or of any. One variable cannot suit every cell."""
    for candidate in candidates(machine):
        with contextlib.suppress(GpubuildError):
            toolkit = probe_toolkit(candidate, machine.host().program.path, machine.environment)
            if release in (None, toolkit.release) and not toolkit.defects():
                return toolkit
    return None


def _fetched(
    machine: Machine, release: str | None, downloader: Downloader, options: Options
) -> CudaToolkit:
    part = fetchable(release)
    if part is None or options.no_fetch:
        why = "fetching is turned off" if part else "only 12.0 and later can be fetched"
        raise ToolchainError(
            f"no toolkit of CUDA {release or 'any release'} is installed, and {why}"
        )
    cuda, *_ = [store.install(each, downloader) for each in parts_for_release(machine, part)]
    candidate = Candidate(str(cuda.program), "fetched by gpubuild")
    return probe_toolkit(candidate, machine.host().program.path, machine.environment)


def with_toolkit(
    kept: KeptEnvironment, release: str | None, options: Options
) -> tuple[str, Environment]:
    """The toolkit's release, and the cell's variables with those that lead a build to it."""
    environment, python = kept.activated, kept.python.executable
    downloader = Downloader(environment, python, kept.installer, announce)
    with Machine.temporary(environment, python) as machine:
        toolkit = _installed(machine, release) or _fetched(machine, release, downloader, options)
    own, *others = environment.exec_path
    environment = environment.with_variables(
        {
            **dict.fromkeys(TOOLKIT_VARIABLES),
            "CUDACXX": toolkit.nvcc,
            "CUDA_HOME": str(toolkit.root),
            "PATH": os.pathsep.join([own, os.path.dirname(toolkit.nvcc), *others]),
        }
    )
    if not options.no_fetch:
        with Machine.temporary(environment, python) as machine:
            for part in parts_for_build(machine, kept.torch, options.allow_unsupported_compiler):
                store.install(part, downloader)
    return toolkit.release, environment
