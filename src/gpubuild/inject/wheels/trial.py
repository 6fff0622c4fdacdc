"""Installs a wheel in a cell's environment and imports it, as its users will."""

from __future__ import annotations

import ctypes.util
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name, parse_wheel_filename

from gpubuild.environment import Environment
from gpubuild.inject.fetching import announce
from gpubuild.inject.wheels.environments import KeptEnvironment
from gpubuild.machine.compiler import default_cxx
from gpubuild.pyproject.guard import binary_name
from gpubuild.pyproject.publishing.contents import Binary, binaries_of
from gpubuild.pyproject.publishing.manylinux import DRIVER_LIBRARIES, cuda_libraries
from gpubuild.pyproject.publishing.tools import run_tool
from gpubuild.pyproject.shipping.archives import read_wheel

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


def _installed_path(member: str) -> PurePosixPath | None:
    """Where a member of a wheel goes below site-packages. None for its scripts and its data."""
    path = PurePosixPath(re.sub(r"^[^/]+\.data/(platlib|purelib)/", "", member))
    return None if path.parts[0].endswith((".data", ".dist-info")) else path


def _dotted(folder: PurePosixPath) -> str:
    """The name by which a folder is imported. It is empty if it has none, as for `pkg.libs`."""
    return ".".join(folder.parts) if all(map(str.isidentifier, folder.parts)) else ""


def _packages(project: str, paths: Sequence[PurePosixPath], binaries: Sequence[Binary]) -> set[str]:
    """The packages that hold a binary, and the one that is named after the project."""
    modules = {path.parts[0].removesuffix(".py") for path in paths if path.suffix == ".py"}
    named = {name for name in modules if canonicalize_name(name) == project}
    holders = (_installed_path(binary.path) for binary in binaries)
    return (named | {_dotted(path.parent) for path in holders if path}) - {""}


def _driver_stubs(binaries: Sequence[Binary], scratch: Path, env: Environment) -> Iterator[str]:
    """Stand-ins for the libraries of NVIDIA's driver, where a binary needs one and it is absent."""
    needed = {symbol.decode(errors="replace") for b in binaries for symbol in b.symbols.needed}
    for library, pattern in DRIVER_LIBRARIES.items():
        is_needed = any(library in binary.linkage.needed for binary in binaries)
        if not is_needed or ctypes.util.find_library(library[3:].partition(".")[0]):
            continue
        announce(f"note: this machine has no {library}, so the wheel is imported beside a stub")
        source, stub = scratch / "stub.cpp", scratch / library
        names = sorted(name for name in needed if re.fullmatch(pattern, name, re.ASCII))
        source.write_text(
            "".join(f'extern "C" int {n}() {{ return {_NO_DEVICE}; }}\n' for n in names)
        )
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{library}", "-o", str(stub)]
        run_tool([*default_cxx(env), source, *flags], env, f"no stub for {library} could be made")
        yield str(stub)


def _warn_of_system_libraries(binaries: Sequence[Binary], site: Path) -> None:
    """The import may have worked only because this machine has a toolkit."""
    for name in sorted(cuda_libraries(binaries)):
        if not any(site.rglob(name)):
            announce(
                f"warning: the wheel needs {name}, which none of its dependencies brings, so its"
                " users need a CUDA toolkit"
            )


def _loads(
    binaries: Sequence[Binary], paths: Sequence[PurePosixPath], site: Path
) -> Iterator[tuple[str, str, str | None]]:
    """For each binary the file to load, its package, and its name if it is a Python module."""
    for binary in binaries:
        path = _installed_path(binary.path)
        if path is None or path.parts[0].endswith(".libs"):
            continue  # auditwheel put it there, and it loads with the binary that needs it
        package, stem = _dotted(path.parent), path.name.partition(".")[0]
        guard = path.with_name(f"{stem}.py")
        is_guarded = path.name.startswith(binary_name(stem, ".")) and guard in paths
        is_module = is_guarded or f"PyInit_{stem}".encode() in binary.symbols.defined
        module = f"{package}.{stem}".removeprefix(".") if is_module else None
        yield str(site / (guard if is_guarded else path)), package, module


def try_wheel(wheel: Path, kept: KeptEnvironment, binaries_only: bool, scratch: Path) -> None:
    """Install the wheel, and raise unless its packages are imported and its binaries load."""
    kept.install(wheel)
    members = read_wheel(wheel)
    binaries, site = binaries_of(members), Path(kept.python.site_packages)
    paths = list(filter(None, map(_installed_path, members)))
    project, *_ = parse_wheel_filename(wheel.name)
    job = {
        "torch": any(binary.uses_torch for binary in binaries),
        "stubs": list(_driver_stubs(binaries, scratch, kept.activated)),
        "packages": [] if binaries_only else sorted(_packages(project, paths, binaries)),
        "binaries": list(_loads(binaries, paths, site)),
    }
    # The user of the wheel has neither the project's folder nor this machine's library path.
    variables = kept.activated.with_variables({"LD_LIBRARY_PATH": None}).for_child()
    script = Path(__file__).with_name("_import_wheel.py")
    run_tool(
        [kept.python.executable, "-I", script, json.dumps(job)],
        Environment(variables, scratch),
        f"{wheel.name} cannot be imported",
        fix="declare each dependency; if the import needs a GPU, pass --import-binaries-only",
    )
    _warn_of_system_libraries(binaries, site)
