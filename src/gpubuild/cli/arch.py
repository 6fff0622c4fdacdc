"""`gpubuild arch`: what an architecture list means, or what a build would choose."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

import click

from gpubuild.backends.choice import pick_backend
from gpubuild.backends.context import Context
from gpubuild.backends.registry import open_backend
from gpubuild.backends.targets import users_list
from gpubuild.environment import Environment
from gpubuild.events import Event, Note
from gpubuild.machine.machine import Machine
from gpubuild.model.archs import Archs
from gpubuild.model.project import GPU_BACKENDS
from gpubuild.model.read_options import read_options
from gpubuild.report.console import say


def _meaning(context: Context) -> tuple[Archs, str]:
    """The targets and where they come from. Only keywords and detection need a toolkit."""

    def plain(variables: Sequence[str]) -> tuple[Archs, str] | None:
        given = users_list(context, variables)
        return (given.parse(), given.reason) if given and not given.parse().keywords else None

    if found := plain(()):
        return found
    machine, requested = context.machine, context.options.backend
    choice = pick_backend(GPU_BACKENDS, requested, machine, with_torch=True, allow_cpu=False)
    backend = open_backend(choice.value)
    if found := plain(backend.arch_variables):
        return found
    targets = backend.default_targets(context, machine.torch)
    return targets.as_archs(), targets.reason


def _show_notes(event: Event) -> None:
    if isinstance(event, Note):
        say(event.text)


@click.command()
@click.argument("words", nargs=-1, metavar="[LIST]")
@click.option("--backend", metavar="NAME", help="Whose targets to pick. [GPUBUILD_BACKEND]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_obj
def command(
    environment: Environment, words: Sequence[str], backend: str | None, as_json: bool
) -> None:
    """Show the targets that LIST names, or those that a build would pick."""
    options = read_options(environment, {"backend": backend})
    if typed := " ".join(words):
        options = replace(options, arch=typed, arch_origin="the command line")
    with Machine.temporary(environment) as machine:
        archs, source = _meaning(Context(environment.cwd, options, machine, _show_notes))
    machine_code = [*archs.sass, *archs.amd, *archs.intel]
    if as_json:
        click.echo(json.dumps({"sass": machine_code, "ptx": archs.ptx, "source": source}))
    else:
        click.echo(f"machine code: {' '.join(machine_code) or 'none'}")
        click.echo(f"PTX: {' '.join(archs.ptx) or 'none'}\nfrom: {source}")
