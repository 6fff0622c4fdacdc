"""`gpubuild build`: a project's table, in place or as a wheel."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path

import click

from gpubuild.backends.plan import Plan
from gpubuild.cli._shared import build_options, switch_options
from gpubuild.environment import Environment
from gpubuild.model.read_options import read_options
from gpubuild.pipeline import open_session
from gpubuild.pipeline.compile_commands import write_compile_commands
from gpubuild.pyproject.inplace import build_in_place
from gpubuild.pyproject.job import Job
from gpubuild.pyproject.table.source_tree import read_tree
from gpubuild.pyproject.table.switches import Switches
from gpubuild.report.console import reporting

_PATH = click.Path(path_type=Path)


def _show(plans: list[Plan]) -> None:
    for plan in plans:
        click.echo(f"# {plan.extension.name} -> {plan.extension.output}")
        for unit in plan.units:
            click.echo(shlex.join(unit.command))


@click.command()
@click.argument("directory", type=_PATH, default=".", metavar="[DIR]")
@click.option("--inplace", is_flag=True, help="Put modules in the source tree. The default.")
@click.option("--wheel", type=_PATH, metavar="OUTDIR", help="Make a wheel to ship to others.")
@click.option("--watch", is_flag=True, help="Build in place again after every edit.")
@click.option("--dry-run", is_flag=True, help="Print the compile commands, and build nothing.")
@click.option(
    "--compile-commands",
    "database",
    type=_PATH,
    metavar="FILE",
    help="Where compile_commands.json goes. Default: DIR/build, when building in place.",
)
@switch_options
@build_options
@click.pass_obj
def command(
    environment: Environment,
    directory: Path,
    inplace: bool,
    wheel: Path | None,
    watch: bool,
    dry_run: bool,
    database: Path | None,
    enable: tuple[str, ...],
    disable: tuple[str, ...],
    given: dict[str, object],
) -> None:
    """Build the extensions and kernels of a [tool.gpubuild] table."""
    if inplace and wheel:
        raise click.UsageError("choose one of --inplace and --wheel")
    if watch and (wheel or dry_run):
        raise click.UsageError("--watch builds in place, so it excludes --wheel and --dry-run")
    options, switches = read_options(environment, given), Switches(environment, enable, disable)
    if dry_run:
        options = replace(options, report=None)
    tree = read_tree(directory)
    if watch:
        from gpubuild.cli._watch import build_on_every_edit

        build_on_every_edit(tree.root, options, switches, database)
    with reporting(options) as listener, open_session(environment, options, listener) as session:
        if dry_run:
            plans = Job(session, tree, switches, staging=wheel, for_shipping=bool(wheel)).plans
            if database:
                write_compile_commands(plans, tree.root, database)
            _show(plans)
            return
        if not wheel:
            build_in_place(session, tree, switches, database)
            return
        from gpubuild.pyproject.shipping.wheel import build_wheel

        path = build_wheel(session, tree, switches, wheel, for_shipping=True, database=database)
    click.echo(path)
