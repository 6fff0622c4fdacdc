"""`gpubuild run`: any command, with the drop-in in place of torch's builder."""

from __future__ import annotations

import contextlib
import json
import sys

import click

from gpubuild.cli._shared import build_options
from gpubuild.environment import LAUNCHER_VARIABLE, Environment
from gpubuild.errors import UsageError
from gpubuild.inject.compiler_calls import is_compile
from gpubuild.inject.hook import LENDER_VARIABLE, RUNNER_VARIABLE
from gpubuild.inject.installer import find_installer
from gpubuild.inject.launchers import launching
from gpubuild.inject.overlay import overlay, run_child
from gpubuild.machine.python import find_python
from gpubuild.model.read_options import as_variables, read_options
from gpubuild.report.console import say


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
@build_options
@click.pass_obj
def command(environment: Environment, argv: tuple[str, ...], given: dict[str, object]) -> None:
    """Run COMMAND, such as `python setup.py build_ext`, with gpubuild as torch's builder."""
    options = read_options(environment, given)
    variables = {**as_variables(environment, given), RUNNER_VARIABLE: sys.executable}
    # Only an older setuptools is ever fetched, and one copy of that suits every Python.
    with contextlib.suppress(UsageError):
        fetch = find_installer(environment, find_python(environment, sys.executable), None).command
        variables[LENDER_VARIABLE] = json.dumps([str(environment.cwd), *fetch])
    with (
        launching(environment, options, hidden=False) as launchers,
        overlay(environment, variables | launchers.variables) as env,
    ):
        if LAUNCHER_VARIABLE in env and is_compile(argv, {"env": env}):
            argv = (env[LAUNCHER_VARIABLE], *argv)
        status, launchers.builder_was_used = run_child(argv, env)
        if status:
            sys.exit(status)
    if not launchers.builder_was_used and not launchers.were_used:
        say(
            "gpubuild: note: nothing was compiled through gpubuild, so the command ran unchanged"
            " (for pip or uv, use gpubuild install)"
        )
