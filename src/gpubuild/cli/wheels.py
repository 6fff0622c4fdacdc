"""`gpubuild wheels`: a wheel for every torch, CUDA and Python of a matrix."""

from __future__ import annotations

import json
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

import click

from gpubuild.cli._matrix import matrix_options
from gpubuild.cli._shared import some_build_options, switch_options
from gpubuild.engine.cache.store import cache_dir
from gpubuild.engine.scratch import scratch_folder
from gpubuild.environment import Environment
from gpubuild.errors import BuildError, UsageError
from gpubuild.inject.wheels.release import Outcome, Release
from gpubuild.machine.fetched import FOLDER_VARIABLE, toolkit_dir
from gpubuild.model.options import option_fields
from gpubuild.model.read_options import as_variables, read_options, variable_name
from gpubuild.pyproject.publishing.manylinux import TORCHS_GLIBC, oldest_glibc
from gpubuild.pyproject.publishing.matrix import cells_of, listing, only
from gpubuild.pyproject.publishing.project import read_publication
from gpubuild.pyproject.publishing.tools import find_tools
from gpubuild.pyproject.table.switches import Switches
from gpubuild.report.console import say

_PATH = click.Path(path_type=Path)


def _work_done(outcome: Outcome) -> str:
    assert outcome.wheel
    steps, built_in = outcome.wheel.steps, outcome.wheel.built_in
    if built_in != outcome.combination:
        return f"built in {built_in.name}"
    if steps is None:
        return "nothing was compiled through gpubuild"
    return f"{steps.total()} steps ran, {steps['ptxas']} of them ptxas"


def _sum_up(outcomes: Sequence[Outcome], output: Path) -> None:
    """Say what became of each combination, and print the paths of the wheels that count."""
    width, names = max(len(each.combination.name) for each in outcomes), {}
    say("gpubuild: summary")
    for each in outcomes:
        start = f"  {each.combination.name:{width}}"
        if each.failure or not each.wheel:
            say(f"{start}  FAILED\n{textwrap.indent(each.failure or '', ' ' * 6)}")
        else:
            name = each.wheel.path.name
            names[name] = oldest_glibc(name) or TORCHS_GLIBC
            say(f"{start}  ok  {name} ({each.seconds:.0f} s; {_work_done(each)})")
    if (glibc := max(names.values(), default=TORCHS_GLIBC)) > TORCHS_GLIBC:
        say(
            "gpubuild: note: this machine's compiler earns the tag manylinux_{}_{}, which older"
            " systems refuse. For torch's own manylinux_{}_{}, build in that image, as the workflow"
            " of `gpubuild generate-ci github` does, or set CXX to an older gcc with an older"
            " glibc".format(*glibc, *TORCHS_GLIBC)
        )
    if others := sorted(path.name for path in output.glob("*.whl") if path.name not in names):
        more = f" and {len(others) - 1} more" if others[1:] else ""
        say(f"gpubuild: note: {output} also holds {others[0]}{more}, from an earlier run")
    for name in names:
        click.echo(output / name)


def _for_cells(
    environment: Environment, root: Path, given: dict[str, object], switches: Switches
) -> Environment:
    """The variables that carry the options to builds, which run in the project's folder."""
    options = read_options(environment, given)
    if options.backend not in (None, "cuda", "cpu"):
        raise UsageError(f"`gpubuild wheels` builds for cuda or cpu, and not for {options.backend}")
    paths = {"report": options.report, "remote_cache": options.remote_cache}
    variables = as_variables(environment, given | paths)
    variables["GPUBUILD_CACHE_DIR"] = str(cache_dir(environment))
    variables[FOLDER_VARIABLE] = str(toolkit_dir(environment))
    for option in ("enable", "disable"):
        if names := getattr(switches, option):
            variables[variable_name(option)] = ",".join(names)
    return Environment(environment.for_child() | variables, root)


@click.command()
@click.argument("directory", type=_PATH, default=".", metavar="[DIR]")
@click.option(
    "-o", "--output", type=_PATH, default="wheelhouse", metavar="OUT", help="Default: wheelhouse."
)
@click.option("--list", "only_list", is_flag=True, help="Print the cells as JSON, and build none.")
@click.option("--only", "names", multiple=True, metavar="CELL", help="Build this cell or group.")
@matrix_options
@switch_options
@some_build_options([each.name for each in option_fields() if each.name != "on_demand"])
@click.pass_obj
def command(
    environment: Environment,
    directory: Path,
    output: Path,
    only_list: bool,
    names: tuple[str, ...],
    matrix: dict[str, object],
    enable: tuple[str, ...],
    disable: tuple[str, ...],
    given: dict[str, object],
) -> None:
    """Build a manylinux wheel for each torch, CUDA and Python of a matrix."""
    publication = read_publication(directory, matrix)
    cells = only(cells_of(publication), names)
    if only_list:
        click.echo(json.dumps(listing(cells), indent=2))
        return
    if sys.platform != "linux":
        raise UsageError("`gpubuild wheels` makes manylinux wheels, so it runs only on Linux")
    switches = Switches(environment, enable, disable)
    switches.modes(publication.tree.table)  # refuses a name that the table lacks
    for_cells = _for_cells(environment, publication.tree.root, given, switches)
    tools = find_tools(environment)
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {output}: {error.strerror}") from None
    with scratch_folder() as scratch:
        release = Release(publication, for_cells, tools, output, Path(scratch))
        outcomes = [outcome for cell in cells for outcome in release.build(cell)]
    _sum_up(outcomes, output)
    if failed := [each.combination.name for each in outcomes if each.failure]:
        raise BuildError(f"{len(failed)} of {len(outcomes)} failed: {', '.join(failed)}")
