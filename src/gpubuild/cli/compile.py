"""`gpubuild compile`: sources to one file, with no project."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gpubuild.cli._build_systems import cargo_directives, cargo_warnings, write_depfile
from gpubuild.cli._shared import WithTrailing, build_options
from gpubuild.errors import UsageError
from gpubuild.events import Event
from gpubuild.model import Extension, Project, Settings, Source
from gpubuild.model.project import for_backend
from gpubuild.model.read_options import read_options
from gpubuild.pipeline import run_build
from gpubuild.pipeline.device_files import KINDS, Kernels, build_kernels
from gpubuild.report.console import reporting

_DEVICE_ONLY = (*KINDS, "metallib")


def _check_usage(emit: str, entry_points: tuple[str, ...], optional: bool, cfg: str) -> None:
    if emit not in _DEVICE_ONLY and (entry_points or optional):
        raise UsageError(
            f"--entry-point and --optional are for kernel files, not for --emit {emit}",
            f"add --emit with one of {', '.join(KINDS)}",
        )
    if not (cfg.isascii() and cfg.isidentifier()):
        raise UsageError(f"--cfg: {cfg!r} is not a Rust identifier")


def _print_for_cargo(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(line.encode())


@click.command(cls=WithTrailing)
@click.argument("sources", nargs=-1, required=True, metavar="SRC...")
@click.option(
    "-o", "output", required=True, metavar="OUT", help="A module is named after its stem."
)
@click.option(
    "--emit",
    type=click.Choice(["shared", "obj", *_DEVICE_ONLY]),
    default="shared",
    show_default=True,
)
@click.option(
    "--binding",
    type=click.Choice(["torch", "pybind11", "nanobind", "none"]),
    default="none",
    show_default=True,
)
@click.option("-I", "include_dirs", multiple=True, metavar="DIR", help="Search DIR for headers.")
@click.option("-D", "macros", multiple=True, metavar="MACRO", help="Define NAME or NAME=VALUE.")
@click.option("-L", "library_dirs", multiple=True, metavar="DIR", help="Search DIR for libraries.")
@click.option("-l", "libraries", multiple=True, metavar="NAME", help="Link a library.")
@click.option("--host-flag", "host_flags", multiple=True, metavar="FLAG", help="For C and C++.")
@click.option("--link-flag", "link_flags", multiple=True, metavar="FLAG", help="For the linker.")
@click.option("--fast-math", "device_fast_math", is_flag=True, help="Fast math in device code.")
@click.option("--host-fast-math", is_flag=True, help="Fast math in host code.")
@click.option("--max-registers", type=click.IntRange(1), metavar="N", help="For each GPU thread.")
@click.option("--min-arch", metavar="ARCH", help="Leave out older targets.")
@click.option("--std", type=click.IntRange(11, 29), metavar="N", help="At least this C++ standard.")
@click.option("--openmp", is_flag=True, help="Compile and link with OpenMP.")
@click.option("--simd", type=click.Choice(["portable", "avx2", "native"]), default="portable")
@click.option("--lto", is_flag=True, help="Optimise host code at link time.")
@click.option("--rdc", is_flag=True, help="Relocatable device code, with the device link.")
@click.option("--cudart", type=click.Choice(["shared", "static", "none"]), default="shared")
@click.option("--strip", is_flag=True, help="Remove the symbol table.")
@click.option(
    "--entry-point",
    "--entry-points",
    "entry_points",
    multiple=True,
    metavar="NAME",
    help="Fail unless the file has this kernel. Repeat it, or list names with commas.",
)
@click.option("--optional", is_flag=True, help="With no toolkit, warn and write only the manifest.")
@click.option(
    "--message-format",
    type=click.Choice(["human", "cargo"]),
    default="human",
    help="With cargo, also print a build script's directives.",
)
@click.option(
    "--cfg",
    default="has_kernels",
    show_default=True,
    metavar="NAME",
    help="The Rust cfg that is set when the file exists.",
)
@click.option("--depfile", metavar="FILE", help="List the files read, for make or ninja.")
@build_options
def command(
    sources: tuple[str, ...],
    output: str,
    emit: str,
    binding: str,
    entry_points: tuple[str, ...],
    optional: bool,
    message_format: str,
    cfg: str,
    depfile: str | None,
    trailing: tuple[str, ...],
    given: dict[str, object],
    **chosen: Any,
) -> None:
    """Compile sources into a module, library, object or kernel file.

    Flags after `--` go to the device compiler, or to the host's if there is no device source.
    """
    _check_usage(emit, entry_points, optional, cfg)
    options = read_options(given)
    files = for_backend([Source(path) for path in dict.fromkeys(sources)], options.backend)
    settings = Settings(**chosen)
    if any(source.is_device_code for source in files):
        settings = replace(settings, device_flags=trailing)
    else:
        settings = replace(settings, host_flags=(*settings.host_flags, *trailing))
    path = Path(output).absolute()
    extension = Extension(path.name.partition(".")[0], path, files, binding, emit, settings)
    project, for_cargo = Project(Path.cwd(), (extension,)), message_format == "cargo"
    if depfile and Path(depfile).resolve() in {Path(p).resolve() for p in (output, *sources)}:
        raise UsageError(f"the depfile would overwrite {depfile}")
    with reporting(options) as show:

        def listener(event: Event) -> None:
            show(event)
            if for_cargo:
                _print_for_cargo(cargo_warnings(event))

        if emit in _DEVICE_ONLY:
            names = tuple(name for each in entry_points for name in each.replace(",", " ").split())
            wanted = Kernels(path, files, emit, settings, names, optional, binding)
            (kernels,) = build_kernels(project, [wanted], options, listener)
            available, read = kernels.available, kernels.dependencies
        else:
            listed = for_cargo or bool(depfile)
            (built,) = run_build(project, options, listener, with_dependencies=listed)
            available, read = True, built.dependencies
    if depfile:
        write_depfile(Path(depfile).absolute(), output, read)
        if available:
            path.touch()  # make goes by times, and an output that came out the same keeps its own
    if for_cargo:
        _print_for_cargo(cargo_directives(read, cfg, available))
