"""What an isolated build has to fetch, because this machine lacks it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpubuild.backends.cuda.fetch.request import fetch_what_is_missing
from gpubuild.backends.cuda.toolkit import FIRST_WITH_WHEELS, choose_toolkit
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError, ToolchainError
from gpubuild.machine.header_packages import package_folders, well_known_distribution
from gpubuild.machine.machine import Machine
from gpubuild.model import Options
from gpubuild.pyproject.selection import Wanted, backend_for, wanted_extensions
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import Switches

# Left unnamed, crt and nvvm arrive in newer releases, whose PTX this ptxas refuses.
_COMPILER = ("nvcc", "cudart", "cccl", "crt", "nvvm", "culibos")
_LIBRARIES = ("cublas", "cufft", "curand", "cusolver", "cusparse", "nvjitlink", "nvrtc")


def _binding_packages(wanted: list[Wanted], machine: Machine) -> Iterator[str]:
    names = {each.entry.binding for each in wanted}
    torch = machine.torch if "torch" in names else None
    if torch and not (torch.root / "include/pybind11").exists():
        names.add("pybind11")
    for name in sorted(names & {"pybind11", "nanobind"}):
        if not machine.python.find_package(name, f"include/{name}/{name}.h"):
            yield name


def _header_packages(tree: Tree, wanted: list[Wanted], machine: Machine) -> Iterator[str]:
    """Those of `include-packages` that are missing, and whose names on the index are certain."""
    tables: list[Any] = [*tree.table.kernels]
    tables += [table for each in wanted for table in (each.entry, *each.sections.values())]
    items = [item for table in tables for item in table.include_packages]
    for name in dict.fromkeys(item.partition("/")[0] for item in items):
        if package_folders(machine.python, name):
            continue
        known = well_known_distribution(name, machine.torch.cuda if machine.torch else None)
        # The headers should be of a release that the module may run with.
        if needed := tree.requirement("project.dependencies", canonicalize_name(known or name)):
            yield str(needed)
        elif known:
            yield known


def _lacks_toolkit(machine: Machine, with_torch: bool) -> bool:
    compiler = machine.host().program.path
    try:
        choose_toolkit(machine, machine.torch if with_torch else None, compiler)
    except ToolchainError:
        return True
    return False


def _compiler_wheels(
    tree: Tree, wanted: list[Wanted], options: Options, machine: Machine
) -> Iterator[str]:
    is_cuda = backend_for(wanted, options, machine).value == "cuda"
    users = [each for each in wanted if is_cuda and "cuda" in each.sections]
    kernels = tree.table.kernels if options.backend in (None, "cuda") else ()
    optional = [*(each.optional for each in users), *(each.optional for each in kernels)]
    # Optional code is worth the download only where it can run.
    if not optional or (all(optional) and not machine.nvidia_gpus):
        return
    with_torch = any(each.entry.binding == "torch" for each in users)
    if with_torch and machine.torch is None:
        return
    if options.no_fetch:
        return
    fetch_what_is_missing(machine, machine.torch if with_torch else None)
    torch_cuda = machine.torch and machine.torch.cuda
    release = Version(torch_cuda) if torch_cuda else FIRST_WITH_WHEELS
    if release < FIRST_WITH_WHEELS:
        if with_torch:
            return  # the build says how to get it
        release = FIRST_WITH_WHEELS
    if _lacks_toolkit(machine, with_torch):
        linked = " ".join(
            n for e in users for n in e.entry.libraries + e.sections["cuda"].libraries
        )
        # Torch has brought these libraries already.
        extras = [name for name in _LIBRARIES if name in linked.lower() and not with_torch]
        yield f"cuda-toolkit[{','.join([*_COMPILER, *extras])}]=={release}.*"


def build_requirements(
    tree: Tree, options: Options, switches: Switches, environment: Environment
) -> list[str]:
    """The packages to fetch. Installers ask this before metadata, so a missing tool is no error."""
    wanted = wanted_extensions(tree, switches)
    with Machine.temporary(environment) as machine:
        requirements = list(_binding_packages(wanted, machine))
        requirements += _header_packages(tree, wanted, machine)
        if sys.platform == "linux":
            with contextlib.suppress(GpubuildError):
                requirements += _compiler_wheels(tree, wanted, options, machine)
    return list(dict.fromkeys(requirements))
