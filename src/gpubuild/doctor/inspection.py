"""`inspect`: what a file holds, and whether it will load and run here. Nothing is loaded."""

from __future__ import annotations

import glob
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpubuild.binaries.contents import Binary, read_binary, read_wheel
from gpubuild.binaries.devicecode import cuda_for_ptx
from gpubuild.binaries.elf import Damaged
from gpubuild.doctor import deferred
from gpubuild.doctor import load_problems as loading
from gpubuild.doctor.findings import Problem, release
from gpubuild.doctor.run_problems import prospect
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.machine.ld_search import Loader
from gpubuild.machine.machine import Machine
from gpubuild.model.archs import ordered
from gpubuild.pyproject.guard import binary_name

_GUARDED = binary_name("", ".")  # in the name of a binary whose guard imports torch for it


@dataclass
class Inspection:
    """All that `inspect` found in one file. Its fields are the keys of `inspect --json`."""

    file: str
    kind: str
    sass: list[str] = field(default_factory=list)
    ptx: list[str] = field(default_factory=list)
    lto: list[str] = field(default_factory=list)
    ptx_version: str | None = None
    needed: dict[str, str | None] = field(default_factory=dict)  # where each is found
    rpath: list[str] = field(default_factory=list)
    stamp: dict[str, Any] | None = None
    unresolved: list[str] = field(default_factory=list)
    loads: bool | None = None
    runs: bool | None = None
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    members: list[Inspection] = field(default_factory=list)
    on_demand: deferred.DeferredKernels | None = None


def _described(name: str, kind: str, binaries: Iterable[Binary]) -> Inspection:
    images = {
        image for binary in binaries for image_set in binary.image_sets for image in image_set
    }
    codes = {image.code for image in images}

    def archs(prefix: str) -> list[str]:
        return list(ordered(c.removeprefix(prefix) for c in codes if c.startswith(prefix)))

    others = sorted(code for code in codes if not code.startswith(("sm_", "compute_", "lto_")))
    newest = max((image.ptx_version for image in images if image.ptx_version), default=None)
    found = Inspection(name, kind, archs("sm_") + others, archs("compute_"), archs("lto_"))
    found.ptx_version = release(newest) if newest else None
    return found


def _check_loading(
    binary: Binary, place: str, loader: Loader, machine: Machine, found: Inspection
) -> None:
    assert binary.linkage and binary.symbols
    python = loader.python[1]
    if python is None or python.processor != binary.linkage.processor:
        here = python.processor if python else sys.platform
        cause = f"it is for Linux on {binary.linkage.processor}, and this is {here}"
        found.problems.append(Problem(cause, loading.REBUILD))
        return
    closure = loader.closure(place, binary.linkage)
    found.needed = {name: closure.found.get(name) for name in binary.linkage.needed}
    found.problems += loading.python_problems(binary, machine)
    found.problems += loading.torch_problems(binary, machine)
    found.problems += loading.library_problems(binary, closure, loader, machine)
    if closure.after_torch and _GUARDED not in binary.name:
        found.notes.append(f"import torch first, or {closure.after_torch[0]} will not be found")
    if not closure.missing:
        unresolved = loader.unresolved(binary.symbols.needed, closure)
        found.unresolved = [name.decode(errors="backslashreplace") for name in unresolved]
        found.problems += loading.symbol_problems(unresolved, machine)


def _cuda_release(binary: Binary) -> tuple[int, ...]:
    """The CUDA release that compiled it. With no stamp, its runtime and its PTX give hints."""
    stamped = re.search(
        r"CUDA ([0-9]{1,3})\.([0-9]{1,3})", str((binary.stamp or {}).get("toolkit"))
    )
    if stamped:
        return int(stamped[1]), int(stamped[2])
    needed = " ".join(binary.linkage.needed if binary.linkage else ())
    if not (runtime := re.search(r"libcudart\.so\.([0-9]{1,3})", needed)):
        return ()
    images = (image for image_set in binary.image_sets for image in image_set)
    by_ptx = [cuda_for_ptx(image.ptx_version) for image in images if image.ptx_version]
    major = int(runtime[1])
    return min((each for each in by_ptx if each[0] == major), default=(major,))


def _inspect_binary(binary: Binary, place: str, loader: Loader, machine: Machine) -> Inspection:
    sources = deferred.deferred_sources(binary.path) if binary.linkage else {}
    promised = map(deferred.promised_images, sources.values())
    binary = replace(binary, image_sets=[*binary.image_sets, *promised])
    found = _described(binary.name, binary.kind, [binary])
    found.stamp = binary.stamp
    if binary.linkage:
        found.needed = dict.fromkeys(binary.linkage.needed)
        found.rpath = [*binary.linkage.rpath, *binary.linkage.runpath]
    if binary.kind == "library":
        _check_loading(binary, place, loader, machine, found)
        found.loads = not found.problems
    elif binary.kind.endswith(" library") and sys.platform == "linux":
        found.problems.append(Problem(f"it is a {binary.kind}", loading.REBUILD))
        found.loads = False
    elif binary.kind == "unknown":
        found.notes.append("it is named like a binary, but is of no known format")
    outlook = prospect(binary.image_sets, _cuda_release(binary), machine)
    found.problems += outlook.problems
    found.notes += outlook.notes
    found.runs = outlook.runs if binary.image_sets and found.loads is not False else found.loads
    if sources:
        found.on_demand = deferred.count_kernels(sources, machine)
        if problems := deferred.toolkit_problems(sources, machine):
            found.problems += problems
            found.runs = False
    return found


def _tag_problems(wheel: Path, machine: Machine) -> Iterator[Problem]:
    from packaging import tags, utils

    try:
        offered = utils.parse_wheel_filename(wheel.name)[3]
    except ValueError:
        return
    version = machine.python.version
    if machine.python.executable == sys.executable:
        accepted = set(tags.sys_tags())
    else:
        accepted = {*tags.cpython_tags(version), *tags.compatible_tags(version)}
    if not offered & accepted:
        names = " ".join(sorted(map(str, offered)))
        cause = f"it is for {names}, which Python {release(version)} on this system cannot install"
        yield Problem(cause, loading.REBUILD)


def _all(answers: list[bool | None]) -> bool | None:
    """No if any answer is no. Otherwise it is unknown if any is, or if there are none."""
    if False in answers:
        return False
    return True if answers and None not in answers else None


def _inspect_wheel(wheel: Path, machine: Machine) -> Inspection:
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as folder:
        binaries = read_wheel(wheel, Path(folder))
        names = [re.sub(r"^[^/]+\.data/p\w+lib/", "", binary.name) for binary in binaries]
        places = [os.path.normpath(f"{machine.python.site_packages}/{name}") for name in names]
        placed = list(zip(binaries, places, strict=True))
        loader = Loader(machine, {place: binary.path for binary, place in placed})
        members = [_inspect_binary(binary, place, loader, machine) for binary, place in placed]
    found = _described(str(wheel), "wheel", binaries)
    found.members = members
    found.needed = {name: path for member in members for name, path in member.needed.items()}
    found.stamp = next((member.stamp for member in members if member.stamp), None)
    found.unresolved = sorted({name for member in members for name in member.unresolved})
    found.problems += _tag_problems(wheel, machine)
    installs = [False] if found.problems else []
    known = [member for member in members if member.kind != "unknown"]
    found.loads = _all([*installs, *(m.loads for m in known if m.kind.endswith("library"))])
    found.runs = _all([*installs, *(member.runs for member in known)])
    for member in members:
        found.problems += [Problem(f"{member.file}: {p.cause}", p.fix) for p in member.problems]
    for note in dict.fromkeys(note for member in members for note in member.notes):
        first, *more = (member.file for member in members if note in member.notes)
        found.notes.append(f"{first}{f' and {len(more)} more' if more else ''}: {note}")
    if not members:
        found.notes.append("it holds no compiled code")
    return found


def inspect_file(path: Path, environment: Environment) -> Inspection:
    if not os.path.isfile(path):
        raise UsageError(f"{path} is not a file", "name a module, wheel, cubin, fatbin or PTX file")
    if path.suffix == ".py":  # an import guard stands for the binary beside it
        path = next(iter(sorted(path.parent.glob(f"{glob.escape(path.stem)}{_GUARDED}*so"))), path)
    with Machine.temporary(environment) as machine:
        try:
            if path.suffix in (".whl", ".zip"):
                return _inspect_wheel(path, machine)
            binary = read_binary(path, str(path))
            return _inspect_binary(binary, os.path.abspath(path), Loader(machine, {}), machine)
        except Damaged as error:
            raise UsageError(f"{path} cannot be read: {error}") from None
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror or error}") from None
