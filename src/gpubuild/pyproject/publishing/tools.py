"""The programs of the `wheels` extra, and how they are run."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.errors import BuildError, ToolchainError
from gpubuild.machine.python import find_python

_SHOWN_LINES = 12


@dataclass(frozen=True)
class Tools:
    """Where uv and patchelf are. auditwheel runs as a module of gpubuild's own Python."""

    uv: str
    patchelf: str


def find_tools(environment: Environment) -> Tools:
    # Under pipx or `uv tool`, the programs that came with gpubuild are not on PATH.
    folders = [sysconfig.get_path("scripts"), *environment.exec_path]
    uv, patchelf = (environment.which(name, *folders) for name in ("uv", "patchelf"))
    auditwheel = importlib.util.find_spec("auditwheel")
    if uv and patchelf and auditwheel:
        return Tools(uv, patchelf)
    found = {"auditwheel": auditwheel, "patchelf": patchelf, "uv": uv}
    missing = " ".join(name for name, place in found.items() if not place)
    raise ToolchainError(
        f"`gpubuild wheels` needs tools that are not installed: {missing}",
        f"{find_python(environment, sys.executable).install_command} {missing}",
    )


def cause_in(output: str) -> str:
    """The end of what a failed program printed, without the frames of a Python traceback."""
    before, has_trace, trace = output.rpartition("Traceback (most recent call last):\n")
    lines = trace.strip("\n").splitlines()
    if has_trace:
        lines = lines[next((n for n, line in enumerate(lines) if not line.startswith("  ")), 0) :]
    return "\n".join(lines[-_SHOWN_LINES:] or before.splitlines()[-_SHOWN_LINES:])


def run_tool(
    argv: Sequence[str | Path], environment: Environment, failure: str, fix: str | None = None
) -> str:
    """Run a program for as long as it takes, and give its output. `failure` starts the error."""
    try:
        done = subprocess.run(
            argv,
            cwd=environment.cwd,
            env=environment.for_child(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise ToolchainError(f"{failure}: cannot run {argv[0]}: {error.strerror}") from error
    if done.returncode:
        said = cause_in(done.stdout) or f"{Path(argv[0]).name} ended with {done.returncode}"
        raise BuildError(f"{failure}:\n{said}", fix)
    return done.stdout
