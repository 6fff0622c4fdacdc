"""Tells the user's lists of targets from those that the script wrote into the same variables."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpubuild.backends.base import Backend
from gpubuild.backends.choice import torch_flavour
from gpubuild.backends.registry import open_backend
from gpubuild.environment import Environment, export
from gpubuild.errors import UsageError
from gpubuild.machine.machine import Machine
from gpubuild.machine.torch import Torch
from gpubuild.model import Options
from gpubuild.model.archs import Archs, capability, dotted, parse_archs


def backend_of(torch: Torch) -> Backend:
    return open_backend(torch_flavour(torch)[0])


def users_environment(environment: Environment, names: Sequence[str]) -> Environment:
    """The environment with these variables as they were when this process was started."""
    try:
        import psutil
    except ImportError:
        return environment  # the build will stop for this, and say how to get it
    at_start = psutil.Process().environ()
    return environment.with_variables({name: at_start.get(name) for name in names})


@dataclass(frozen=True)
class ScriptsList:
    """A list of targets that the script wrote into a variable. It is the project's own."""

    variable: str
    text: str
    replaced: str  # what the user had there

    def __str__(self) -> str:
        said = f"the script sets {self.variable} to {self.text!r}, so those are the project's archs"
        return f"{said}; unlike your {self.replaced!r}, --arch would win" if self.replaced else said


def separate_scripts_list(
    environment: Environment, options: Options, backend: Backend
) -> tuple[Environment, ScriptsList | None]:
    """The variables to build with, and the list that the script wrote, which they then lack."""
    if not backend.arch_variables:
        return environment, None
    variable = backend.arch_variables[0]  # the one that torch reads
    users = users_environment(environment, backend.arch_variables)
    text = environment.get(variable).strip(" \t\"'")
    if environment.get(variable) == users.get(variable):
        return environment, None
    if not text:
        # The script empties it to have the GPUs detected, which takes a GPU.
        with Machine.temporary(environment) as machine:
            return (environment if backend.has_device(machine) else users), None
    # As under torch, it replaces the user's list, which the script may have filtered.
    without = environment.with_variables(dict.fromkeys(backend.arch_variables))
    try:
        parse_archs(text, f"{variable}, as the script sets it")
    except UsageError as error:
        if options.arch:
            return without, None
        raise UsageError(error.cause, "name the targets yourself, as in --arch 8.0") from None
    return without, ScriptsList(variable, text, users.get(variable))


def _as_torch_spells(archs: Archs) -> str:
    nvidia = [
        dotted(capability(arch)) + arch.lstrip("0123456789") + ("+PTX" if arch in archs.ptx else "")
        for arch in dict.fromkeys([*archs.sass, *archs.ptx])
    ]
    return ";".join([*nvidia, *archs.amd])


@contextlib.contextmanager
def shown_to_torch(archs: Archs, backend: Backend) -> Iterator[None]:
    """torch's own builder takes its targets from a variable, and knows nothing of --arch."""
    name = backend.arch_variables[0]
    before = Environment.current().lookup(name)
    export(name, _as_torch_spells(archs))
    try:
        yield
    finally:
        export(name, before)
