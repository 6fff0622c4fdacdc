"""`gpubuild install`: pip or uv, with the drop-in and the right torch."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from gpubuild.cli._shared import WithTrailing, build_options
from gpubuild.cli._wheels_first import install_wheels, torch_among
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.inject.dependencies import lacking
from gpubuild.inject.hook import INSTALLER_VARIABLE
from gpubuild.inject.installer import Installer, find_installer, target_python
from gpubuild.inject.launchers import launching
from gpubuild.inject.overlay import fetched_folder, overlay, run_child
from gpubuild.inject.requirements import read_request
from gpubuild.inject.rounds import Rounds
from gpubuild.inject.source_builds import SourceBuilds
from gpubuild.model.read_options import as_variables, read_options
from gpubuild.report.console import say
from gpubuild.report.relay import FILE_VARIABLE

_OLDEST_PYTHON = (3, 10)


def _fetch_dependencies(fetch: list[str], names: list[str], folder: Path) -> None:
    """A failure is no error: ours may work although they do not promise to, or go unused."""
    listed = ", ".join(names)
    say(f"gpubuild: note: fetching {listed} for this build only: gpubuild's are for another Python")
    argv = [*fetch, "--quiet", "--target", str(folder), *names]
    if subprocess.run(argv, stdout=subprocess.DEVNULL, check=False).returncode:
        say(f"gpubuild: warning: {listed} could not be fetched; if the build fails, install them")


@contextlib.contextmanager
def _overlay_for(
    tool: Installer, fetch: list[str], environment: Environment, variables: dict[str, str]
) -> Iterator[tuple[dict[str, str], SourceBuilds]]:
    """The variables for the installer, which suit the torch that is installed at this moment."""
    variables = {**variables, INSTALLER_VARIABLE: json.dumps([str(environment.cwd), *fetch])}
    with overlay(environment, variables, tool.python.executable) as env:
        if tool.python.version >= _OLDEST_PYTHON and (names := lacking(tool.python)):
            _fetch_dependencies(fetch, names, fetched_folder(env))
        yield env, SourceBuilds(Path(env[FILE_VARIABLE]).parent)


def _build(rounds: Rounds, env: dict[str, str], builds: SourceBuilds) -> bool:
    """Run the rounds that build. Give whether any of them used gpubuild."""
    try:
        status, used = run_child(rounds.main(), env)
        if not status and (argv := rounds.again()):
            status, used_again = run_child(argv, env)
            used |= used_again
    finally:
        rounds.remember(builds.started)
    if names := ", ".join(rounds.left_behind()):
        say(f"gpubuild: warning: torch was replaced, so these need installing again: {names}")
    if status:
        sys.exit(1)
    return used


@click.command(cls=WithTrailing)
@click.argument("packages", nargs=-1, metavar="[PACKAGE]... [-- PIP-OPTIONS]")
@click.option(
    "-r", "--requirement", "files", multiple=True, metavar="FILE", help="Install what FILE lists."
)
@click.option(
    "-e", "--editable", "editables", multiple=True, metavar="DIR", help="Install DIR as editable."
)
@click.option("--python", metavar="PATH", help="Install for this Python. Default: the active one.")
@click.option("--installer", type=click.Choice(["pip", "uv"]), help="Default: pip if it is there.")
@build_options
@click.pass_obj
def command(
    environment: Environment,
    packages: tuple[str, ...],
    files: tuple[str, ...],
    editables: tuple[str, ...],
    python: str | None,
    installer: str | None,
    trailing: tuple[str, ...],
    given: dict[str, object],
) -> None:
    """Build packages against the environment's torch, and install them there."""
    options = read_options(environment, given)
    words = [
        *packages,
        *(f"--requirement={name}" for name in files),
        *(f"--editable={name}" for name in editables),
        *trailing,
    ]
    if not words:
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
    with (
        launching(environment, options, hidden=True) as launchers,
        tempfile.TemporaryDirectory() as scratch,
    ):
        variables = as_variables(environment, given) | launchers.variables
        request = read_request(words, environment, Path(scratch))
        fetch = tool.for_requirements(request.option_words)
        rounds = Rounds(tool, request, Path(scratch))
        # No build can be postponed in a Python that gpubuild does not run on.
        wheels = rounds.possible_wheels() if is_supported else torch_among(rounds.possible_wheels())
        if wheels:
            with _overlay_for(tool, fetch, environment, variables) as (env, builds):
                install_wheels(rounds, wheels, env, builds)
            # The path may have grown, as when pip has made the user's own site-packages.
            rounds.installer = tool = replace(tool, python=target_python(environment, python))
        # torch is settled here. Whatever depends on which torch it is comes after this line.
        with _overlay_for(tool, fetch, environment, variables) as (env, builds):
            launchers.builder_was_used = _build(rounds, env, builds)
    if is_supported and not launchers.builder_was_used and not launchers.were_used:
        say("gpubuild: note: nothing was compiled through gpubuild, so it was installed unchanged")
