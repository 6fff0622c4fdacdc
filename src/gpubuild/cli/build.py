"""`gpubuild build`: a project's table, in place or as a wheel."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from gpubuild.backends.base import Plan
from gpubuild.cli._shared import build_options
from gpubuild.events import ignore
from gpubuild.model.read_options import read_options
from gpubuild.pyproject.inplace import build_in_place, write_compile_commands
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
@click.option("--dry-run", is_flag=True, help="Print the compile commands, and build nothing.")
@click.option(
    "--compile-commands",
    "database",
    type=_PATH,
    metavar="FILE",
    help="Where compile_commands.json goes. Default: DIR/build, when building in place.",
)
@click.option("--enable", multiple=True, metavar="NAME", help="Require an extension, or `all`.")
@click.option("--disable", multiple=True, metavar="NAME", help="Skip an extension, or `all`.")
@build_options
def command(
    directory: Path,
    inplace: bool,
    wheel: Path | None,
    dry_run: bool,
    database: Path | None,
    enable: tuple[str, ...],
    disable: tuple[str, ...],
    given: dict[str, object],
) -> None:
    """Build the extensions and kernels of a [tool.gpubuild] table."""
    if inplace and wheel:
        raise click.UsageError("choose one of --inplace and --wheel")
    options, switches, tree = read_options(given), Switches(enable, disable), read_tree(directory)
    with reporting(options) as listener:
        if not (wheel or dry_run):
            build_in_place(tree, options, switches, listener, database)
            return
        if dry_run or database:
            job = Job(tree, options, switches, listener, staging=wheel, for_shipping=bool(wheel))
            plans = job.dry_run() if dry_run else job.plan(ignore)
            if database:
                write_compile_commands(plans, tree.root, database)
            if dry_run:
                _show(plans)
                return
        from gpubuild.pyproject.shipping.wheel import build_wheel

        assert wheel
        path = build_wheel(tree, wheel, options, switches, listener, for_shipping=True)
    click.echo(path)
