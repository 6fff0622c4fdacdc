"""Runs on a Dask worker: finds the programs that have the identities of the client's."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from gpubuild.backends.cuda.dryrun import NvccRefused, dry_run
from gpubuild.backends.cuda.recipe import UnknownLayout, read_recipe
from gpubuild.backends.cuda.toolkit import Candidate, candidates, probe_toolkit
from gpubuild.engine import Program
from gpubuild.engine.cache.files import Signature, signature
from gpubuild.engine.cache.store import Store, cache_dir
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError
from gpubuild.machine.machine import Machine

HostFlags = tuple[tuple[str, ...], ...]  # the words after the program in the client's CXX

_TOOLKIT_PROGRAMS = ("cudafe++", "cicc", "ptxas", "fatbinary")

_guard = threading.Lock()
_found: dict[str, tuple[Program, Signature | None]] = {}


def locate(wanted: Program, host_flags: HostFlags) -> Program | None:
    """This machine's copy of a program of the client's. Only the identities have to agree."""
    with _guard:
        if _remembered(wanted) is None:
            with tempfile.TemporaryDirectory(prefix="gpubuild-") as spill:
                environment = Environment.current()  # the worker's own
                store = Store(cache_dir(environment), Path(spill))
                machine = Machine(environment, store, sys.executable)
                for programs in _search(wanted, host_flags, machine):
                    _found.update((p.identity, (p, signature(p.path))) for p in programs)
                    if _remembered(wanted):
                        break
        return _remembered(wanted)


def _remembered(wanted: Program) -> Program | None:
    program, seen = _found.get(wanted.identity, (None, None))
    return program if program and signature(program.path) == seen else None


def _search(wanted: Program, host_flags: HostFlags, machine: Machine) -> Iterator[list[Program]]:
    """The worker's own choices come first, then the client's path."""
    name = os.path.basename(wanted.path)
    if name not in _TOOLKIT_PROGRAMS:
        for path in dict.fromkeys(filter(None, (machine.environment.which(name), wanted.path))):
            for flags in host_flags:
                with contextlib.suppress(GpubuildError):
                    yield [machine.host([path, *flags]).program]
        return
    beside = (folder / "bin/nvcc" for folder in Path(wanted.path).parents[1:3])
    hinted = [Candidate(str(nvcc), "the client's path") for nvcc in beside if nvcc.is_file()]
    for candidate in [*candidates(machine), *hinted]:
        with contextlib.suppress(GpubuildError, NvccRefused, UnknownLayout):
            yield _toolkit_programs(candidate, machine)


def _toolkit_programs(candidate: Candidate, machine: Machine) -> list[Program]:
    host, environment = machine.host().program.path, machine.environment
    nvcc = probe_toolkit(candidate, host, environment).nvcc
    recipe = read_recipe(dry_run(nvcc, host, ["-c"], environment), machine.store)
    device = recipe.devices[0]
    return [each.program for each in (recipe.cudafe, device.cicc, *device.ptxas, recipe.fatbinary)]
