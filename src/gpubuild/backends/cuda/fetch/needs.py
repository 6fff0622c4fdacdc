"""Which compilers a machine lacks.

Each function here yields a part, expects its caller to fetch that, and then looks again: nvcc
cannot be asked anything without a host compiler, and only nvcc knows which ones it accepts.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpubuild.backends.cuda.host_compiler import fits, fitting_compilers
from gpubuild.backends.cuda.toolkit import (
    Candidate,
    CudaToolkit,
    NoToolkit,
    choose_toolkit,
    fetchable,
    probe_toolkit,
)
from gpubuild.machine.command import ask
from gpubuild.machine.compiler import default_cxx
from gpubuild.machine.fetched import Part, fetched
from gpubuild.machine.machine import Machine
from gpubuild.machine.torch import Torch

# Every CUDA from 12.0 on accepts this gcc, and it has the C++20 that torch needs.
_USUAL_GCC = 12
# For each release of gcc, the N in the name libstdc++.so.6.0.N of its library.
_LIBSTDCXX_OF_GCC = {12: 30, 11: 29, 10: 28}
_OLDEST_GCC = 9
_SHOW_LIBSTDCXX = (
    "import ctypes; ctypes.CDLL('libstdc++.so.6'); print(open('/proc/self/maps').read())"
)


def _gcc_for(machine: Machine, limit: int | None = None) -> Part:
    """A gcc whose code loads with the libstdc++ that Python will have in memory."""
    maps = ask([machine.python.executable, "-I", "-c", _SHOW_LIBSTDCXX], machine.environment).stdout
    version = _USUAL_GCC
    if library := re.search(r"libstdc\+\+\.so\.6\.0\.([0-9]+)", maps):
        served = (gcc for gcc, minor in _LIBSTDCXX_OF_GCC.items() if minor <= int(library[1]))
        version = max(served, default=_OLDEST_GCC)
    return Part("gcc", (min(version, limit or version),))


def _any_host_compiler(machine: Machine) -> Iterator[Part]:
    environment = machine.environment
    # A CXX that names nothing is a mistake, which another compiler would not mend.
    if not environment.get("CXX") and not environment.which(default_cxx(environment)[0]):
        yield _gcc_for(machine)


def _fitting_host_compiler(machine: Machine, toolkit: CudaToolkit) -> Iterator[Part]:
    default = machine.host()
    if not fits(toolkit, default) and not fitting_compilers(machine, toolkit, default):
        yield _gcc_for(machine, toolkit.newest_host("gcc"))


def parts_for_build(machine: Machine, torch: Torch | None, any_host: bool) -> Iterator[Part]:
    """What a CUDA build lacks. `any_host` says that nvcc's check of the host compiler is off."""
    yield from _any_host_compiler(machine)
    compiler = machine.host().program.path
    try:
        toolkit = choose_toolkit(machine, torch, compiler)
    except NoToolkit:
        # Without a torch to fit, one that is installed still says which release will be of use.
        cuda = machine.torch.cuda if machine.torch else None
        part = fetchable(cuda) or (None if torch else fetchable(None))
        if part is None:
            raise
        yield part
        toolkit = choose_toolkit(machine, torch, compiler)
    if not any_host:
        yield from _fitting_host_compiler(machine, toolkit)


def parts_for_release(machine: Machine, cuda: Part) -> Iterator[Part]:
    """That toolkit, and a host compiler if no installed one fits it."""
    yield cuda
    yield from _any_host_compiler(machine)
    environment = machine.environment
    nvcc = next(each.program for each in fetched(environment) if each.part == cuda)
    toolkit = probe_toolkit(Candidate(str(nvcc), ""), machine.host().program.path, environment)
    yield from _fitting_host_compiler(machine, toolkit)
