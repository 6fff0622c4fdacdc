"""`gpubuild run`: any command, with the drop-in in place of torch's builder."""

from __future__ import annotations

import sys

import click

from gpubuild.cli._shared import build_options
from gpubuild.environment import Environment
from gpubuild.inject.overlay import overlay, run_child
from gpubuild.model.read_options import as_variables, read_options
from gpubuild.report.console import say


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
@build_options
@click.pass_obj
def command(environment: Environment, argv: tuple[str, ...], given: dict[str, object]) -> None:
    """Run COMMAND, such as `python setup.py build_ext`, with gpubuild as torch's builder."""
    read_options(environment, given)
    with overlay(environment, as_variables(environment, given)) as env:
        status, used = run_child(argv, env)
    if not used and not status:
        say(
            "gpubuild: note: nothing was built with torch.utils.cpp_extension, so the command ran"
            " unchanged (for pip or uv, use gpubuild install)"
        )
    sys.exit(status)
