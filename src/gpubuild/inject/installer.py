"""The pip or uv commands that build packages against the torch of the target environment."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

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


def _version(python: Python, name: str) -> str | None:
    found = metadata.distributions(name=name, path=list(python.own_path))
    return next((distribution.version for distribution in found), None)


@dataclass(frozen=True)
class Installer:
    """pip or uv, with the start of the command that installs for `python`."""

    python: Python
    name: str
    command: tuple[str, ...]

    def for_requirements(self, options: Sequence[str], environment: Environment) -> list[str]:
        """The start of a command that fetches from where the user's `options` would."""
        return [*self.command, *index_options(options, environment)]

    def runs(
        self, packages: Sequence[str], options: Sequence[str], folder: Path
    ) -> list[list[str]]:
        """The commands to run. Their cache is off, or they would reuse a wheel once built."""
        fresh = ["--no-cache-dir", "--use-pep517"] if self.name == "pip" else ["--no-cache"]
        common = [*self.command, "--no-build-isolation", *fresh]
        if torch := _version(self.python, "torch"):
            # Built against this torch, the package must not then pull in another.
            (folder / "constraints.txt").write_text(f"torch=={torch}\n")
            common += ["--constraint", str(folder / "constraints.txt")]
        present = [each for each in packages if self._is_installed(each)]
        again = [*common, "--force-reinstall", "--no-deps", *present, *_without_targets(options)]
        return [*([again] if present else []), [*common, *packages, *options]]

    def _is_installed(self, package: str) -> bool:
        """Whether an installer would skip this name, though it may be for an older torch."""
        try:
            name = Requirement(package).name
        except InvalidRequirement:
            return False
        return name != "torch" and not os.path.isdir(package) and bool(_version(self.python, name))


def _without_targets(options: Sequence[str]) -> list[str]:
    """The options less those that name something to install, with their values."""
    targets = ("-r", "--requirement", "-e", "--editable")
    pairs = zip(["", *options], options, strict=False)
    return [w for before, w in pairs if before not in targets and w.split("=")[0] not in targets]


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
        f"{python.executable} -m ensurepip" if wanted != "uv" else "pip install uv",
    )
