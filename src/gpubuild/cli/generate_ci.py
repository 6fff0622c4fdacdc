"""`gpubuild generate-ci`: a workflow that builds and publishes a project's wheels."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gpubuild.cli._matrix import matrix_options
from gpubuild.cli._shared import switch_options
from gpubuild.environment import Environment
from gpubuild.model.archs import parse_archs
from gpubuild.pyproject.publishing.matrix import cells_of
from gpubuild.pyproject.publishing.project import FLAGS, read_publication
from gpubuild.pyproject.publishing.workflow import github_workflow, gpubuild_for_runner
from gpubuild.pyproject.table.switches import Switches
from gpubuild.report.console import say


def _words(flag: str, value: bool | str | Sequence[str] | None) -> list[str]:
    """What was typed for one option."""
    if value is True:
        return [flag]
    return [f"{flag}={item}" for item in ([value] if isinstance(value, str) else value or ())]


@click.command()
@click.argument("provider", type=click.Choice(["github"]))
@click.argument("directory", type=click.Path(path_type=Path), default=".", metavar="[DIR]")
@click.option(
    "--gpubuild",
    "source",
    metavar="URL",
    help="A git URL of gpubuild, or its path in the repository. Default: as the project has it.",
)
@click.option("--arch", metavar="LIST", help="GPU architectures. Default: the project's.")
@matrix_options
@switch_options
@click.pass_obj
def command(
    environment: Environment,
    provider: str,
    directory: Path,
    source: str | None,
    arch: str | None,
    matrix: dict[str, Any],
    enable: tuple[str, ...],
    disable: tuple[str, ...],
) -> None:
    """Print a workflow that builds the cells, and publishes the wheels and their index."""
    publication = read_publication(directory, matrix)
    # Each of these finds a mistake now, which would otherwise show on the first run.
    cells_of(publication)
    Switches(environment, enable, disable).modes(publication.tree.table)
    if arch:
        parse_archs(arch, "--arch")
    given = {FLAGS[key]: value for key, value in matrix.items()}
    given |= {"--arch": arch, "--enable": enable, "--disable": disable}
    flags = [word for flag, value in given.items() for word in _words(flag, value)]
    requirement, is_reachable = gpubuild_for_runner(publication.tree, source)
    click.echo(github_workflow(publication.tree, requirement, flags), nl=False)
    if not is_reachable:
        say(
            f"gpubuild: warning: the workflow installs {requirement}, which is not in the"
            " repository\nfix: say where a runner finds gpubuild, with --gpubuild git+URL"
        )
