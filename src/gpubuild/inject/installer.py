"""The environment to install into, and the pip or uv that installs there."""

from __future__ import annotations

import importlib.util
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.inject.indexes import index_options
from gpubuild.machine.python import Python, find_python


def target_python(environment: Environment, named: str | None) -> Python:
    """The Python to install for: `named`, else the active environment's, else our own."""
    homes = filter(None, map(environment.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    chosen = named or environment.get("GPUBUILD_PYTHON") or next(homes, sys.executable)
    path = environment.which(
        os.path.join(chosen, "bin/python") if os.path.isdir(chosen) else chosen
    )
    if path is None:
        raise UsageError(f"there is no Python at {chosen}", "name one with --python")
    return find_python(environment, environment.absolute(path))


@dataclass(frozen=True)
class Installer:
    """pip or uv, with the start of the command that installs for `python`."""

    python: Python
    name: str
    command: tuple[str, ...]

    def for_requirements(self, options: Sequence[str]) -> list[str]:
        """The start of a command that fetches from where the user's `options` would."""
        return [*self.command, *index_options(options)]

    def for_builds(self, scratch: Path) -> list[str]:
        """The start of a command that builds in the environment, and reuses no earlier wheel."""
        # A cache that lasts for one `gpubuild install` spares pip a second download of torch.
        for_pip = ["--cache-dir", str(scratch / "pip-cache"), "--use-pep517"]
        fresh = for_pip if self.name == "pip" else ["--no-cache"]
        return [*self.command, "--no-build-isolation", *fresh]


def find_installer(environment: Environment, python: Python, wanted: str | None) -> Installer:
    """The environment's own pip if it has one, else uv, else our pip."""
    uv = environment.which("uv", *environment.exec_path, os.path.dirname(sys.executable))
    found = []
    if python.find_package("pip", own_only=True):
        found.append(Installer(python, "pip", (python.executable, "-m", "pip", "install")))
    if uv:
        found.append(Installer(python, "uv", (uv, "pip", "install", "--python", python.executable)))
    if importlib.util.find_spec("pip"):
        command = (sys.executable, "-m", "pip", "--python", python.executable, "install")
        found.append(Installer(python, "pip", command))
    for installer in found:
        if wanted in (None, installer.name):
            return installer
    raise UsageError(
        f"{wanted or 'pip or uv'} was not found for {python.executable}",
        f"{shlex.quote(python.executable)} -m ensurepip" if wanted != "uv" else "pip install uv",
    )
