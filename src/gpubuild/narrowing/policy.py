"""When torch's headers may be narrowed."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

from gpubuild.backends.context import Context
from gpubuild.engine import Blob
from gpubuild.engine.pytool import code_identity
from gpubuild.engine.step import fingerprint
from gpubuild.machine.machine import Machine
from gpubuild.model import Extension
from gpubuild.narrowing.installation import installation_state
from gpubuild.narrowing.steps import Narrowing
from gpubuild.narrowing.tool import torch_layout


@dataclass(frozen=True)
class HeaderCheck:
    """Whether the installed torch is laid out as narrowing assumes."""

    layout: Blob
    problem: str  # why nothing can be narrowed, if so
    operators_problem: str  # why the preprocessor has to read every operator's header, if so
    state: str  # the `installation_state` for which all this holds


def check_headers(machine: Machine) -> HeaderCheck:
    return machine.once("torch's layout", lambda: _check_headers(machine))


def _check_headers(machine: Machine) -> HeaderCheck:
    """The check reads thousands of headers, so the cache keeps it for each installation."""
    torch, store = machine.require_torch(), machine.store
    root = torch.include_dirs[0]
    package = None if torch.has_header("pybind11") else machine.python.find_package("pybind11")
    more = [str(package / "include/pybind11")] if package else []
    state = installation_state(root)
    key = fingerprint("torch's layout", code_identity(), torch.version, root, more, state)

    def stored() -> HeaderCheck | None:
        record = store.load(key)
        check = HeaderCheck(Blob(*record[0]), record[1], record[2], state) if record else None
        return check if check and store.has(check.layout) else None

    if check := stored():
        return check
    # A build system starts many launchers at once, and one of them can do it for all.
    with store.lock(key, "the check of torch's headers"):
        if check := stored():
            return check
        layout = torch_layout.examine(root, not Path(root).is_relative_to(torch.root), more)
        blob = store.put(layout.to_json().encode())
        store.save(key, [[blob.digest, blob.size], layout.problem, layout.operators_problem])
    return HeaderCheck(blob, layout.problem, layout.operators_problem, state)


def why_not_narrowed(machine: Machine) -> str:
    """Why the headers of this machine's torch cannot be narrowed. It is empty if they can."""
    if sys.platform != "linux":
        return f"narrowing has not been tested on {sys.platform}"
    problem = check_headers(machine).problem
    return problem and f"torch {machine.require_torch().version} cannot be narrowed, as {problem}"


def narrowing_for(extension: Extension, context: Context) -> list[Narrowing] | str:
    """The ways to narrow this extension's headers, shortest first, or why not."""
    machine = context.machine
    torch = machine.torch_for(extension.binding)
    if torch is None:
        return "it is not a torch extension"
    if context.options.no_narrow:
        return "narrowing is switched off"
    if reason := why_not_narrowed(machine):
        context.note(f"{reason}, so headers are compiled as written")
        return reason
    check = check_headers(machine)
    root = None if check.operators_problem else torch.include_dirs[0]
    return [Narrowing(context, check.layout, empties, root) for empties in (True, False)]
