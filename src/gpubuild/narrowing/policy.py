"""When torch's headers may be narrowed."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from gpubuild.backends.base import Context, Narrowing
from gpubuild.engine import Blob
from gpubuild.engine.cache.files import signature
from gpubuild.engine.pytool import code_identity
from gpubuild.engine.step import fingerprint
from gpubuild.machine.machine import Machine
from gpubuild.model import Extension
from gpubuild.narrowing.tool import torch_layout


@dataclass(frozen=True)
class HeaderCheck:
    """Whether the installed torch is laid out as narrowing assumes."""

    layout: Blob
    problem: str  # why nothing can be narrowed, if so
    operators_problem: str  # why the preprocessor has to read every operator's header, if so


def _state(root: str) -> object:
    """It changes when torch is installed anew, or when a header that may go unread is edited."""
    watched = ("", *torch_layout.FOLDERS, *torch_layout.OPERATOR_LISTS)
    newest = 0
    with contextlib.suppress(OSError), os.scandir(f"{root}/{torch_layout.OPERATORS}") as headers:
        newest = max((each.stat().st_ctime_ns for each in headers), default=0)
    return newest, [signature(os.path.join(root, name)) for name in watched]


@functools.lru_cache(maxsize=1)
def check_headers(machine: Machine) -> HeaderCheck:
    """It reads some thousands of headers, once for each installation."""
    torch, store = machine.require_torch(), machine.store
    root = torch.include_dirs[0]
    package = None if torch.has_header("pybind11") else machine.python.find_package("pybind11")
    more = [str(package / "include/pybind11")] if package else []
    key = fingerprint("torch's layout", code_identity(), torch.version, root, more, _state(root))
    if record := store.load(key):
        check = HeaderCheck(Blob(*record[0]), *record[1:])
        if store.has(check.layout):
            return check
    layout = torch_layout.examine(root, not Path(root).is_relative_to(torch.root), more)
    blob = store.put(layout.to_json().encode())
    store.save(key, [[blob.digest, blob.size], layout.problem, layout.operators_problem])
    return HeaderCheck(blob, layout.problem, layout.operators_problem)


def why_not_narrowed(machine: Machine) -> str:
    """Empty if the headers of this machine's torch can be narrowed."""
    if sys.platform != "linux":
        return f"narrowing has not been tested on {sys.platform}"
    problem = check_headers(machine).problem
    return problem and f"torch {machine.require_torch().version} cannot be narrowed, as {problem}"


def narrowing_for(extension: Extension, context: Context) -> list[Narrowing] | str:
    """The ways to narrow this extension's headers, shortest first, or why not."""
    machine = context.machine
    torch = machine.torch if extension.binding == "torch" else None
    if torch is None:
        return "it is not a torch extension"
    if context.options.no_narrow:
        return "narrowing is switched off"
    if reason := why_not_narrowed(machine):
        context.note(f"{reason}, so headers are compiled as written")
        return reason
    check = check_headers(machine)
    system = (*machine.python.include_dirs, *context.toolkit_headers)
    shortlists = None if check.operators_problem else torch.include_dirs[0]
    return [Narrowing(check.layout, system, empties, shortlists) for empties in (True, False)]
