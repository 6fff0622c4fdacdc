"""`gpubuild new`: a working project."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from gpubuild.pyproject.new import create_project
from gpubuild.pyproject.origin import find_origin


@click.command()
@click.argument("name")
def command(name: str) -> None:
    """Create a torch extension with a CUDA kernel and a test, in the folder NAME."""
    origin = find_origin()
    create_project(Path(name), origin.requirement)
    if origin.warning:
        click.echo(f"gpubuild: warning: {origin.warning}", err=True)
    click.echo(f"Created {name}. To build and test it:\n")
    for line in (f"cd {shlex.quote(name)}", "pip install --no-build-isolation -e .", "pytest"):
        click.echo(f"    {line}")
