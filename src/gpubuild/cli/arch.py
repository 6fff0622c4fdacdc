"""`gpubuild arch`: what an architecture list means, or what a build would choose."""

from __future__ import annotations

import json
from collections.abc import Sequence

import click

from gpubuild.backends.choice import pick_backend
from gpubuild.backends.cuda import targets as cuda
from gpubuild.backends.cuda.toolkit import choose_toolkit
from gpubuild.backends.hip import targets as hip
from gpubuild.backends.hip.toolkit import find_rocm
from gpubuild.backends.host.offload import requested_archs
from gpubuild.backends.sycl import targets as sycl
from gpubuild.engine.cache.store import Store
from gpubuild.machine.machine import Machine
from gpubuild.model.archs import Archs, parse_archs
from gpubuild.model.project import GPU_BACKENDS
from gpubuild.model.read_options import read_options
from gpubuild.report.console import say


def _plain(named: tuple[str, str] | None) -> tuple[Archs, str] | None:
    """A plain list needs no toolkit. Keywords and detection do."""
    if named and not (archs := parse_archs(*named)).keywords:
        return archs, named[1]
    return None


def _chosen(text: str | None, requested: str | None, machine: Machine) -> tuple[Archs, str]:
    backend = pick_backend(GPU_BACKENDS, requested, machine, with_torch=True, allow_cpu=False).value
    variables = {"hip": hip.VARIABLE, "sycl": sycl.VARIABLE}
    if backend in variables and (plain := _plain(requested_archs(text, variables[backend]))):
        return plain
    if backend == "hip":
        rocm = find_rocm(
            machine.python, machine.store, machine.torch.hip if machine.torch else None
        )
        amd = hip.choose_targets(rocm, say, command_line=text)
        return Archs(amd=amd.names), amd.source
    if backend != "cuda":
        return Archs(), f"the {backend} back end needs no list"
    if not text and (plain := _plain(cuda.from_environment())):
        return plain
    toolkit = choose_toolkit(machine.python, machine.torch, machine.host().program.path)
    targets = cuda.choose_targets(toolkit, say, command_line=text)
    return Archs(targets.of_kind("sm"), targets.of_kind("compute")), targets.source


@click.command()
@click.argument("words", nargs=-1, metavar="[LIST]")
@click.option("--backend", metavar="NAME", help="Whose targets to pick. [GPUBUILD_BACKEND]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(words: Sequence[str], backend: str | None, as_json: bool) -> None:
    """Show the targets that LIST names, or those that a build would pick."""
    options = read_options({"backend": backend})
    text = " ".join(words) or options.arch
    origin = "the command line" if words else cuda.option_origin(text or "")
    with Store.temporary() as store:
        named = _plain((text, origin) if text else None)
        archs, source = named or _chosen(text, options.backend, Machine(store))
    machine_code = [*archs.sass, *archs.amd, *archs.intel]
    if as_json:
        click.echo(json.dumps({"sass": machine_code, "ptx": archs.ptx, "source": source}))
    else:
        click.echo(f"machine code: {' '.join(machine_code) or 'none'}")
        click.echo(f"PTX: {' '.join(archs.ptx) or 'none'}\nfrom: {source}")
