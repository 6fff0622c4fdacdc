"""The host compiler for CUDA sources: one that the toolkit accepts."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpubuild.backends.context import Context
from gpubuild.backends.cuda.toolkit import CudaToolkit, fetchable
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.flags.nvcc import Option, values
from gpubuild.machine.compiler import HostCompiler, installed_compilers
from gpubuild.machine.machine import Machine

ALLOW_UNSUPPORTED = Option("-allow-unsupported-compiler")
# The releases of glibc that added math functions (cospi, and then rsqrt) which CUDA declares in
# another way, each with the first CUDA that agrees with it.
_FIRST_CUDA_FOR_GLIBC = {(2, 41): (13, 0), (2, 42): (13, 2)}


def _named(options: Sequence[Option], environment: Environment) -> tuple[str, ...]:
    """The compiler that the user named for nvcc, which takes its folder as well as its path."""
    named = tuple(values(options, "-ccbin")[-1:])
    named = named or environment.command("NVCC_CCBIN") or environment.command("CUDAHOSTCXX")
    return (os.path.join(named[0], "g++"),) if named and os.path.isdir(named[0]) else named


def _glibc(compiler: HostCompiler) -> tuple[int, int] | None:
    """The release of the glibc headers that the compiler reads."""
    for header in filter(Path.is_file, (Path(f, "features.h") for f in compiler.include_dirs)):
        minor = re.search(rb"#\s*define\s+__GLIBC_MINOR__\s+([0-9]+)", header.read_bytes())
        return (2, int(minor[1])) if minor else None
    return None


def _objection(toolkit: CudaToolkit, compiler: HostCompiler) -> str | None:
    """Why the toolkit cannot use this compiler."""
    if not toolkit.accepts(compiler):
        newest = toolkit.newest_host(compiler.family)
        return f"{toolkit.title} accepts {compiler.family} up to {newest}"
    # Distributions and users patch the headers of the toolkits that they install.
    glibc = _glibc(compiler) if toolkit.is_fetched else None
    for changed, first_cuda in _FIRST_CUDA_FOR_GLIBC.items():
        if glibc and glibc >= changed and toolkit.version < first_cuda:
            return f"{toolkit.title} accepts glibc's headers up to 2.{changed[1] - 1}"
    return None


def fits(toolkit: CudaToolkit, compiler: HostCompiler) -> bool:
    return _objection(toolkit, compiler) is None


def fitting_compilers(
    machine: Machine, toolkit: CudaToolkit, like: HostCompiler
) -> list[HostCompiler]:
    """The compilers here that fit the toolkit, and build for the same processor as `like`."""
    fitting = []
    for path in installed_compilers(machine.environment, str(toolkit.root / "bin")):
        with contextlib.suppress(ToolchainError):
            other = machine.host([path])
            if fits(toolkit, other) and other.processor == like.processor:
                fitting.append(other)
    return fitting


def choose_host(
    context: Context, toolkit: CudaToolkit, options: Sequence[Option], default: HostCompiler
) -> HostCompiler:
    """The named or default compiler if the toolkit accepts it, and else the newest that it does."""
    named = _named(options, context.environment)
    first = context.machine.host(named) if named else default
    limit = _objection(toolkit, first)
    if limit is None or ALLOW_UNSUPPORTED in options:
        return first
    if fitting := fitting_compilers(context.machine, toolkit, first):
        best = max(fitting, key=lambda other: (other.family == first.family, other.version))
        context.decide("CUDA host compiler", str(best), f"{limit}, and {first} is newer")
        return best
    fixes = [f"gpubuild toolkit install {toolkit.release}"] if fetchable(toolkit.release) else []
    if not toolkit.accepts(first):
        newest = toolkit.newest_host("gcc")
        fixes.append(
            f"apt install g++-{newest}, or conda install gxx_linux-64={newest};"
            " or, at your own risk, pass --allow-unsupported-compiler"
        )
    raise ToolchainError(f"{limit}, and the host compiler is {first}", ", or ".join(fixes))
