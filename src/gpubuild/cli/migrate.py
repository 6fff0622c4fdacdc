"""`gpubuild migrate`: the pyproject.toml that replaces a setup.py."""

from __future__ import annotations

from pathlib import Path

import click

from gpubuild.environment import Environment
from gpubuild.pyproject.migrate import migrate
from gpubuild.pyproject.origin import find_origin


@click.command()
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(path_type=Path))
@click.option("--write", is_flag=True, help="Make or edit pyproject.toml, instead of printing.")
@click.pass_obj
def command(environment: Environment, folder: Path, write: bool) -> None:
    """Print the TOML that is equivalent to a setup.py, and what it cannot express.

    This runs setup.py as far as its call of setup(), several times. It compiles nothing.
    """
    origin = find_origin()
    migration = migrate(folder, origin.requirement, environment)
    warnings = [origin.warning] if origin.warning else []
    if write:
        path = migration.write()
        first = (
            'Read its comments under "Not expressed", and delete' if migration.gaps else "Delete"
        )
        click.echo(f"Wrote {path}. {first} setup.py.")
    else:
        click.echo(migration.text_to_append().encode(), nl=False)
        if migration.edits:
            tables = " and ".join(f"[{name}]" for name in migration.edits)
            warnings.append(
                f"appending this to pyproject.toml is not enough, since {tables} must change too\n"
                "fix: make the edits that the comments list, or run `gpubuild migrate --write`"
                " instead"
            )
    for warning in warnings:
        click.echo(f"gpubuild: warning: {warning}", err=True)
