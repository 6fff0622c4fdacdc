"""Finds the toolkit's programs again, long after the build."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubuild.backends.cuda.dryrun import NvccRefused, dry_run
from gpubuild.backends.cuda.on_demand.description import Description
from gpubuild.backends.cuda.recipe import UnknownLayout, read_recipe
from gpubuild.backends.cuda.toolkit import Candidate, candidates, fetch_hint, probe_toolkit
from gpubuild.engine import Program
from gpubuild.errors import GpubuildError, ToolchainError
from gpubuild.machine.identity import identify
from gpubuild.machine.machine import Machine


@dataclass(frozen=True)
class LtoLinker:
    """nvlink is nvJitLink as a program. It comes with nvcc, so the two are of one release."""

    nvlink: Program
    libnvvm: str


def _as_recorded(source: Description, machine: Machine) -> dict[str, Program] | None:
    programs = {}
    for name, tool in source.tools.items():
        libdevice = os.path.join(tool.env.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc")
        parts = [tool.path, libdevice] if name == "cicc" else [tool.path]
        if not os.path.isfile(tool.path) or identify(machine.store, *parts) != tool.identity:
            return None
        programs[name] = Program(tool.path, tool.identity, tuple(tool.env.items()))
    return programs


def _of_same_release(
    source: Description, machine: Machine, places: Sequence[Candidate]
) -> dict[str, Program]:
    """The text holds the headers of one release, which only that release's cicc is sure to take."""
    environment = machine.environment
    for candidate in (each for each in places if os.path.isfile(each.nvcc)):
        with contextlib.suppress(GpubuildError, NvccRefused, UnknownLayout):
            host = machine.host().program.path
            toolkit = probe_toolkit(candidate, host, environment)
            if toolkit.version == source.cuda:
                listing = dry_run(toolkit.nvcc, host, ["-c"], environment)
                recipe = read_recipe(listing, machine.store)
                commands = (recipe.devices[0].cicc, *recipe.devices[0].ptxas, recipe.fatbinary)
                return {os.path.basename(each.program.path): each.program for each in commands}
    release = "{}.{}".format(*source.cuda)
    raise ToolchainError(
        f"the kernels of {source.extension} are compiled on demand by CUDA {release}, which is no"
        f" longer in {_folder(source)}, and no other copy was found",
        fetch_hint(release),
    )


def _folder(source: Description) -> Path:
    return Path(source.tools["fatbinary"].path).parent


def find_tools(source: Description, machine: Machine) -> dict[str, Program]:
    """cicc, ptxas and fatbinary by name: the build's own, or else others of the same release."""

    def search() -> dict[str, Program]:
        if recorded := _as_recorded(source, machine):
            return recorded
        updated = Candidate(str(_folder(source) / "nvcc"), "where the build's was")
        return _of_same_release(source, machine, [updated, *candidates(machine)])

    return machine.once(("deferred tools", repr(source.tools)), search)


def require_toolkit(source: Description, machine: Machine) -> None:
    """Raise as `find_tools` would, but start no program that only the library names."""
    if not _as_recorded(source, machine):
        _of_same_release(source, machine, candidates(machine))


def find_lto_linker(tools: Mapping[str, Program], machine: Machine) -> LtoLinker | None:
    nvlink = Path(tools["fatbinary"].path).with_name("nvlink")
    nvvm = Path(tools["cicc"].path).parent.parent
    folders = (nvvm / "lib64", nvvm.parent / "lib64", nvvm.parent / "lib")
    libnvvm = next((path for each in folders for path in sorted(each.glob("libnvvm.so*"))), None)
    if not (libnvvm and nvlink.is_file()):
        return None
    identity = identify(machine.store, str(nvlink), str(libnvvm))
    return LtoLinker(Program(str(nvlink), identity), str(libnvvm))
