"""`gpubuild install`: pip or uv, with the drop-in and the right torch."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from gpubuild.cli._shared import WithTrailing, build_options
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.inject.dependencies import lacking
from gpubuild.inject.hook import INSTALLER_VARIABLE
from gpubuild.inject.installer import find_installer, target_python
from gpubuild.inject.overlay import fetched_folder, overlay, run_child
from gpubuild.model.read_options import as_variables, read_options
from gpubuild.report.console import say

_OLDEST_PYTHON = (3, 10)


def _fetch_dependencies(fetch: list[str], names: list[str], folder: Path) -> None:
    """A failure is no error: ours may work although they do not promise to, or go unused."""
    listed = ", ".join(names)
    say(f"gpubuild: note: fetching {listed} for this build only: gpubuild's are for another Python")
    argv = [*fetch, "--quiet", "--target", str(folder), *names]
    if subprocess.run(argv, stdout=subprocess.DEVNULL, check=False).returncode:
        say(f"gpubuild: warning: {listed} could not be fetched; if the build fails, install them")


@click.command(cls=WithTrailing)
@click.argument("packages", nargs=-1, metavar="PACKAGE... [-- PIP-OPTIONS]")
@click.option("--python", metavar="PATH", help="Install for this Python. Default: the active one.")
@click.option("--installer", type=click.Choice(["pip", "uv"]), help="Default: pip if it is there.")
@build_options
@click.pass_obj
def command(
    environment: Environment,
    packages: tuple[str, ...],
    python: str | None,
    installer: str | None,
    trailing: tuple[str, ...],
    given: dict[str, object],
) -> None:
    """Build packages against the environment's torch, and install them there."""
    read_options(environment, given)
    if not packages and not trailing:
        raise UsageError("there is nothing to install", "name a package, a folder or an sdist")
    tool = find_installer(environment, target_python(environment, python), installer)
    say(f"gpubuild: installing with {tool.name} for {tool.python.executable}")
    is_supported = tool.python.version >= _OLDEST_PYTHON
    if not is_supported:
        say(
            "gpubuild: warning: the target is Python {}.{}, and gpubuild needs {}.{} or later, so"
            " the installer works alone and fetches no build requirements".format(
                *tool.python.version, *_OLDEST_PYTHON
            )
        )
    fetch = tool.for_requirements(trailing, environment)
    variables = as_variables(environment, given)
    variables[INSTALLER_VARIABLE] = json.dumps([str(environment.cwd), *fetch])
    built = False
    with (
        overlay(environment, variables, tool.python.executable) as env,
        tempfile.TemporaryDirectory() as folder,
    ):
        if is_supported and (names := lacking(tool.python)):
            _fetch_dependencies(fetch, names, fetched_folder(env))
        for argv in tool.runs(packages, trailing, Path(folder)):
            status, used = run_child(argv, env)
            built |= used
            if status:
                sys.exit(1)
    if is_supported and not built:
        say("gpubuild: note: nothing used torch.utils.cpp_extension, so it was installed unchanged")
