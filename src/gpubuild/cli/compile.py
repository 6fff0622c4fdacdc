"""`gpubuild compile`: sources to one file, with no project."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import click

from gpubuild.backends.registry import steering_variables
from gpubuild.cli._build_systems import cargo_directives, cargo_warnings, write_depfile
from gpubuild.cli._shared import WithTrailing, build_options, setting_options
from gpubuild.engine.place import is_stream
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.events import Event
from gpubuild.model import Extension, Project, Settings, Source
from gpubuild.model.project import CUDA_FILE_KINDS, KERNEL_FILE_KINDS, for_backend
from gpubuild.model.read_options import read_options
from gpubuild.pipeline import Built, Session, open_session
from gpubuild.pipeline.device_files import plan_kernel_files
from gpubuild.pipeline.overwrites import Output, outputs_of, spare_code, spare_outputs
from gpubuild.report.console import reporting


def _check_usage(emit: str, entry_points: tuple[str, ...], optional: bool, cfg: str) -> None:
    if emit not in KERNEL_FILE_KINDS and (entry_points or optional):
        raise UsageError(
            f"--entry-point and --optional are for kernel files, not for --emit {emit}",
            f"add --emit with one of {', '.join(CUDA_FILE_KINDS)}",
        )
    if not (cfg.isascii() and cfg.isidentifier()):
        raise UsageError(f"--cfg: {cfg!r} is not a Rust identifier")


def _print_for_cargo(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(line.encode())


def _reserve_depfile(session: Session, depfile: Output, file: Extension) -> None:
    """These checks need no plan, which an optional kernel file may never get."""
    spare_code(depfile)
    spare_outputs(depfile, outputs_of(file))
    session.side_outputs.append(depfile)


def _build(
    session: Session, file: Extension, *, optional: bool, with_dependencies: bool
) -> Built | None:
    """None for an optional kernel file that this machine cannot build."""
    project = Project(session.environment.cwd, (file,))
    if not file.is_kernel_file:
        plans = session.plan(project)
    elif not optional:
        plans, _ = plan_kernel_files(session, project, required=[file])
    else:
        plans, unavailable = plan_kernel_files(session, project, optional=[file])
        if unavailable:
            unavailable[0].record(session)
            return None
    (built,) = session.execute(plans, with_dependencies=with_dependencies)
    return built


@click.command(cls=WithTrailing)
@click.argument("sources", nargs=-1, required=True, metavar="SRC...")
@click.option(
    "-o", "output", required=True, metavar="OUT", help="A module is named after its stem."
)
@click.option(
    "--emit",
    type=click.Choice(["shared", "obj", *KERNEL_FILE_KINDS]),
    default="shared",
    show_default=True,
)
@click.option(
    "--binding",
    type=click.Choice(["torch", "pybind11", "nanobind", "none"]),
    default="none",
    show_default=True,
)
@setting_options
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
@click.pass_obj
def command(
    environment: Environment,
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
    settings: Settings,
) -> None:
    """Compile sources into a module, library, object or kernel file.

    Flags after `--` go to the device compiler, or to the host's if there is no device source.
    """
    _check_usage(emit, entry_points, optional, cfg)
    options = read_options(environment, given)
    files = for_backend([Source(path) for path in dict.fromkeys(sources)], options.backend)
    if any(source.is_device_code for source in files):
        settings = replace(settings, device_flags=trailing)
    else:
        settings = replace(settings, host_flags=(*settings.host_flags, *trailing))
    path, for_cargo = environment.cwd / output, message_format == "cargo"
    name = path.name if emit in KERNEL_FILE_KINDS else path.name.partition(".")[0]
    kernels = tuple(name for each in entry_points for name in each.replace(",", " ").split())
    file = Extension(name, path, files, binding, emit, settings, entry_points=kernels)
    file = replace(file, front_door="compile")
    with reporting(options) as show:

        def listener(event: Event) -> None:
            show(event)
            if for_cargo:
                _print_for_cargo(cargo_warnings(event))

        with open_session(environment, options, listener) as session:
            if depfile:
                _reserve_depfile(session, Output("the depfile", environment.cwd / depfile), file)
            lists_inputs = for_cargo or bool(depfile)
            built = _build(session, file, optional=optional, with_dependencies=lists_inputs)
    if built:
        read = list(dict.fromkeys([*built.dependencies, *built.plan.link_inputs, *built.linked]))
    else:
        read = [str(environment.cwd / source.path) for source in files]
    if depfile:
        write_depfile(environment.cwd / depfile, output, read)
        if built and not is_stream(path):
            path.touch()  # make goes by times, and an output that came out the same keeps its own
    if for_cargo:
        variables = steering_variables(environment)
        _print_for_cargo(cargo_directives(read, variables, cfg, built is not None))
