"""`gpubuild migrate`: the table that replaces a setup.py."""

from __future__ import annotations

from pathlib import Path

import click

from gpubuild.environment import Environment
from gpubuild.pyproject.migrate import migrate


@click.command()
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(path_type=Path))
@click.pass_obj
def command(environment: Environment, folder: Path) -> None:
    """Print the table that is equivalent to a setup.py, and what it cannot express.

    This runs setup.py as far as its call of setup(). It compiles nothing.
    """
    click.echo(migrate(folder, environment).encode())
