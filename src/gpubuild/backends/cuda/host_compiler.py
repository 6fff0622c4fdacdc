"""The host compiler for CUDA sources: one that the toolkit accepts."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

from gpubuild.backends.context import Context
from gpubuild.backends.cuda.toolkit import CudaToolkit
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.flags.nvcc import Option, values
from gpubuild.machine.compiler import HostCompiler, installed_compilers

ALLOW_UNSUPPORTED = Option("-allow-unsupported-compiler")


def _named(options: Sequence[Option], environment: Environment) -> tuple[str, ...]:
    """The compiler that the user named for nvcc, which takes its folder as well as its path."""
    named = tuple(values(options, "-ccbin")[-1:])
    named = named or environment.command("NVCC_CCBIN") or environment.command("CUDAHOSTCXX")
    return (os.path.join(named[0], "g++"),) if named and os.path.isdir(named[0]) else named


def choose_host(
    context: Context, toolkit: CudaToolkit, options: Sequence[Option], default: HostCompiler
) -> HostCompiler:
    """The named or default compiler if the toolkit accepts it, and else the newest that it does."""
    named = _named(options, context.environment)
    first = context.machine.host(named) if named else default
    if toolkit.accepts(first) or ALLOW_UNSUPPORTED in options:
        return first
    limit = (
        f"CUDA {toolkit.release} accepts {first.family} up to {toolkit.newest_host(first.family)}"
    )
    fitting = []
    for path in installed_compilers(context.environment, str(toolkit.root / "bin")):
        with contextlib.suppress(ToolchainError):
            other = context.machine.host([path])
            if toolkit.accepts(other) and other.processor == first.processor:
                fitting.append(other)
    if fitting:
        best = max(fitting, key=lambda other: (other.family == first.family, other.version))
        context.decide("CUDA host compiler", str(best), f"{limit}, and {first} is newer")
        return best
    newest = toolkit.newest_host("gcc")
    raise ToolchainError(
        f"{limit}, and the host compiler is {first}",
        f"apt install g++-{newest}, or conda install gxx_linux-64={newest};"
        " or, at your own risk, pass --allow-unsupported-compiler",
    )
