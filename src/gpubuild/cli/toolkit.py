"""`gpubuild toolkit`: fetch a CUDA compiler, list those that were fetched, and remove them."""

from __future__ import annotations

import click

from gpubuild.backends.cuda.fetch import store
from gpubuild.backends.cuda.fetch.needs import parts_for_release
from gpubuild.backends.cuda.fetch.sources import Downloader
from gpubuild.backends.cuda.toolkit import default_toolkit, fetchable
from gpubuild.cli._shared import WithTrailing
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.inject.fetching import announce
from gpubuild.inject.installer import find_installer, target_python
from gpubuild.machine.fetched import Part, fetched, toolkit_dir
from gpubuild.machine.machine import Machine


def _named(version: str) -> Part:
    part = Part.parse(version) or Part.parse(f"cuda-{version}")
    if part is None:
        raise UsageError(f"{version!r} is not a CUDA release", "give two numbers, such as 12.4")
    return part


def _to_install(version: str | None, machine: Machine) -> Part:
    release = machine.torch.cuda if machine.torch else None
    if version:
        named = _named(version)
        if named.kind != "cuda":
            raise UsageError(f"{named} is fetched only for a CUDA release that needs it")
        release = named.release
    part = fetchable(release)
    if part is None:
        raise UsageError(
            f"CUDA {release or ''} cannot be fetched: only 12.0 and later can, and only on Linux",
            "install it from NVIDIA or your distribution, or use a torch with a newer CUDA",
        )
    return part


@click.group()
def command() -> None:
    """Fetch, list or remove CUDA compilers. This needs neither root nor conda."""


@command.command(cls=WithTrailing)
@click.argument("version", required=False, metavar="[VERSION] [-- PIP-OPTIONS]")
@click.option("--python", metavar="PATH", help="Fit this Python's torch. Default: the active one.")
@click.pass_obj
def install(
    environment: Environment, version: str | None, python: str | None, trailing: tuple[str, ...]
) -> None:
    """Fetch the compiler of a CUDA release, by default torch's, and a gcc if it needs one."""
    target = target_python(environment, python)
    with Machine.temporary(environment, target.executable) as machine:
        cuda = _to_install(version, machine)
        installer = [*find_installer(environment, target, None).command, *trailing]
        downloader = Downloader(environment, target.executable, installer, announce)
        installed = [store.install(part, downloader) for part in parts_for_release(machine, cuda)]
    nvcc = installed[0].program.resolve()
    chosen = default_toolkit(environment, target.executable)
    if chosen and chosen.nvcc != str(nvcc):
        announce(
            f"note: builds take {chosen} ({chosen.found_by}); for {cuda}, set CUDA_HOME to the"
            " folder below"
        )
    click.echo(nvcc.parent.parent)


@command.command("list")
@click.pass_obj
def list_(environment: Environment) -> None:
    """Show the fetched compilers. `gpubuild doctor` shows the others too."""
    found = fetched(environment)
    for each in sorted(found, key=lambda each: each.part):
        size = f"{store.megabytes(each.folder)} MB"
        click.echo(f"{each.part.name:10} {size:>7}  {each.source:15}  {each.folder}")
    if not found:
        announce(f"nothing has been fetched into {toolkit_dir(environment)}")


@command.command()
@click.argument("version")
@click.pass_obj
def remove(environment: Environment, version: str) -> None:
    """Delete a fetched compiler, such as 12.4 or gcc-12."""
    part = _named(version)
    store.remove(part, environment, announce)
    announce(f"removed {part}")
