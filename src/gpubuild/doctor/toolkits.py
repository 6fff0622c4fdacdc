"""The GPU toolkits of this machine. Only a fault of the chosen back end's is a problem."""

from __future__ import annotations

import contextlib

from gpubuild.backends.base import Backend
from gpubuild.backends.context import Context
from gpubuild.backends.cuda.toolkit import fetch_hint
from gpubuild.backends.registry import open_backend
from gpubuild.doctor import cuda
from gpubuild.doctor.findings import Findings, ToolkitEntry
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError
from gpubuild.machine.machine import Machine
from gpubuild.model.project import GPU_BACKENDS


def _entries(backend: Backend, machine: Machine, chosen: bool) -> list[ToolkitEntry]:
    toolkit = backend.find_toolkit(machine, machine.torch)
    if toolkit is None:
        return []
    return [ToolkitEntry(backend.name, str(toolkit), toolkit.path, chosen, toolkit.reason)]


def survey(context: Context, chosen: str, found: Findings) -> Environment:
    """List every toolkit, and give an environment in which a trial build takes the chosen one."""
    machine, environment = context.machine, context.environment
    if (torch := machine.torch) and not (torch.hip or torch.xpu):
        cuda.check_torch_kernels(torch, machine.nvidia_gpus, found)
    # CUDA has checks of its own, and machines often have several of its toolkits.
    if chosen != "cuda":
        found.toolkits += cuda.list_toolkits(machine, None)
    elif toolkit := cuda.survey(context, found):
        # The trial has no torch to guide its choice of nvcc, so name the one that torch led to.
        environment = environment.with_variables({"CUDACXX": toolkit.nvcc})
    for backend in (open_backend(name) for name in GPU_BACKENDS if name != "cuda"):
        if backend.name == chosen:
            with found.gathered():
                found.toolkits += _entries(backend, machine, chosen=True)
        elif backend.has_toolkit(machine):
            with contextlib.suppress(GpubuildError):
                found.toolkits += _entries(backend, machine, chosen=False)
    if chosen == "cpu" and not found.toolkits:
        found.notes.append(f"no GPU toolkit is installed; for CUDA: {fetch_hint(None)}")
    return environment
