"""`gpubuild finish`: compile the kernels that --on-demand left."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from gpubuild.backends.cuda.on_demand.archive import Archive, UnreadableArchive
from gpubuild.backends.cuda.on_demand.description import Description, target_for
from gpubuild.binaries.elf import mapped
from gpubuild.cli._shared import some_build_options
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.machine.machine import Machine
from gpubuild.model import Options
from gpubuild.model.archs import capability, parse_archs
from gpubuild.model.read_options import read_options
from gpubuild.pipeline import open_session
from gpubuild.pipeline.deferred_sources import read_descriptions
from gpubuild.pipeline.finishing import Wanted, finish
from gpubuild.report.console import reporting, say

_OPTIONS = (
    *("arch", "jobs", "remote_cache", "remote_cache_read_only", "executor", "scheduler"),
    *("explain", "report", "verbose"),
)


def _targets(source: Description, options: Options, machine: Machine) -> list[str]:
    """All that the source was built for, or those that serve the GPUs of --arch."""
    if not options.arch:
        return list(source.targets)
    archs = parse_archs(options.arch, options.arch_origin)
    if set(archs.keywords) - {"native"}:
        return list(source.targets)
    gpus = [capability(arch) for arch in (*archs.sass, *archs.ptx)]
    gpus += [gpu.capability for gpu in machine.nvidia_gpus] if archs.keywords else []
    return sorted({code for gpu in gpus if (code := target_for(gpu, source.targets, source.cuda))})


def _sources_in(library: Path, options: Options, machine: Machine) -> Iterator[Wanted]:
    try:
        with mapped(library) as data:
            archive = Archive.inside(data)
        for key, source in read_descriptions(archive).items():
            assert archive
            yield Wanted(archive, key, source, _targets(source, options, machine))
    except UnreadableArchive as error:
        raise UsageError(f"the kernels of {library} cannot be read, as {error}") from None


def _wanted(name: str, options: Options, machine: Machine) -> list[Wanted]:
    from gpubuild.cli._libraries import libraries_named

    libraries = libraries_named(name, machine.environment)
    sources = [each for library in libraries for each in _sources_in(library, options, machine)]
    if not sources:
        say(f"gpubuild: note: {name} has no kernels that are compiled on demand")
    elif not any(each.targets for each in sources):
        codes = " ".join(dict.fromkeys(code for each in sources for code in each.source.targets))
        raise UsageError(f"{name} was built for {codes}, which does not serve {options.arch}")
    return sources


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="MODULE-OR-FILE...")
@click.option("--first-use", hidden=True)
@some_build_options(_OPTIONS)
@click.pass_obj
def command(
    environment: Environment,
    names: tuple[str, ...],
    first_use: str | None,
    given: dict[str, object],
) -> None:
    """Compile the kernels that --on-demand left, into the cache. It needs no GPU.

    Name a module, a package, an installed distribution, a library or a folder.
    """
    if first_use:
        from gpubuild.cli._first_use import serve

        return serve(environment, first_use, names)
    options = replace(read_options(environment, given), no_cache=False)
    with reporting(options) as listener, open_session(environment, options, listener) as session:
        found = (each for name in names for each in _wanted(name, options, session.machine))
        sources = list({each.key: each for each in found if each.targets}.values())
        try:
            finish(session, sources)
        except UnreadableArchive as error:
            raise UsageError(f"the kernels cannot be read, as {error}") from None
    if sources:
        kernels = sum(len(each.source.kernels) for each in sources)
        codes = " ".join(dict.fromkeys(code for each in sources for code in each.targets))
        say(f"gpubuild: all {kernels:,} kernels are ready for {codes}")
