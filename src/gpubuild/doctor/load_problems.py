"""Why a library would fail to load here."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from gpubuild.backends.cuda.linkcheck import DEVICE_LINK_SYMBOL
from gpubuild.binaries.contents import Binary
from gpubuild.doctor.findings import Problem, release
from gpubuild.machine.demangle import listed_symbols
from gpubuild.machine.ld_search import OF_TORCH, Closure, Loader
from gpubuild.machine.machine import Machine
from gpubuild.narrowing import linkcheck
from gpubuild.report.known_errors import RDC_FIX

REBUILD = "rebuild it here: gpubuild install PACKAGE, or gpubuild build --inplace in its source"


def _listed(symbols: Sequence[bytes], machine: Machine) -> str:
    names = [symbol.decode(errors="backslashreplace") for symbol in symbols]
    return listed_symbols(names, machine.environment)


def python_problems(binary: Binary, machine: Machine) -> Iterator[Problem]:
    python = machine.python
    tag = re.search(r"\.(?:cpython|pypy)[\w-]+\.so$", binary.name)
    if tag and tag[0] != python.extension_suffix:
        here = f"Python {release(python.version)} imports *{python.extension_suffix}"
        yield Problem(f"it is named for another Python (*{tag[0]}), and {here}", REBUILD)
    elif binary.symbols and any(name.startswith(b"Py") for name in binary.symbols.needed):
        stamp, here = binary.stamp or {}, release(python.version)
        if python.free_threaded and binary.name.endswith(".abi3.so"):
            yield Problem("it was built for abi3, which a free-threaded Python lacks", REBUILD)
        elif not stamp.get("abi3") and stamp.get("python") not in (None, here):
            yield Problem(f"it was built for Python {stamp['python']}, and this is {here}", REBUILD)


def torch_problems(binary: Binary, machine: Machine) -> Iterator[Problem]:
    """Refuse another release of torch, whose classes may differ even if every symbol is found."""
    stamp, torch = binary.stamp or {}, machine.torch
    stable = stamp.get("torch_stable_abi")
    built = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", str(stable or stamp.get("torch")))
    if torch and built:
        wanted = int(built[1]), int(built[2])
        if torch.release < wanted if stable else torch.release != wanted:
            was = f"{stable} or later" if stable else stamp["torch"]
            yield Problem(f"it was built for torch {was}, and this is {torch.version}", REBUILD)


def _library_fix(name: str, machine: Machine) -> str:
    if OF_TORCH.fullmatch(name):
        torch = machine.torch
        return f"torch {torch.version} is of another kind; {REBUILD}" if torch else "install torch"
    if name.startswith(("libcuda.so", "libnvidia-")):
        return "install NVIDIA's driver; in a container, run with --gpus all"
    if name.startswith("libsycl.so"):
        return f"it was built with another oneAPI release: install its runtime, or {REBUILD}"
    if runtime := re.fullmatch(r"libcudart\.so\.([0-9]+).*", name):
        return (
            f"it was built with CUDA {runtime[1]}: install a torch or runtime of that, or {REBUILD}"
        )
    return f"install it, or add its folder to LD_LIBRARY_PATH, or {REBUILD}"


def library_problems(
    binary: Binary, closure: Closure, loader: Loader, machine: Machine
) -> Iterator[Problem]:
    assert binary.linkage
    of_torch = [name for name in closure.missing if OF_TORCH.fullmatch(name)]
    groups = [of_torch] if of_torch else []
    for names in groups + [[name] for name in closure.missing if name not in of_torch]:
        yield Problem(f"{', '.join(names)} cannot be found", _library_fix(names[0], machine))
    for name, path in closure.found.items():
        if os.path.basename(os.path.dirname(path)) == "stubs":
            fix = "take that folder out of LD_LIBRARY_PATH and the rpath"
            yield Problem(f"{name} would be the link-time stub {path}", fix)
    for version, path in loader.lacking_versions(binary.linkage, closure):
        conda_fix = "conda install -c conda-forge 'libstdcxx-ng>=13' libstdcxx, or "
        fix = conda_fix + REBUILD if "CXX" in version else REBUILD
        yield Problem(f"it needs {version}, which {path} lacks", fix)


def symbol_problems(unresolved: Sequence[bytes], machine: Machine) -> Iterator[Problem]:
    of_torch = [name for name in unresolved if linkcheck.OF_TORCH.match(name)]
    of_rdc = [name for name in unresolved if name.startswith(DEVICE_LINK_SYMBOL)]
    if of_torch:
        torch = f"torch {machine.torch.version}" if machine.torch else "no torch"
        yield Problem(
            f"it was built for another torch, or does not link torch's libraries; {torch} is"
            f" installed. Undefined symbols:{_listed(of_torch, machine)}",
            REBUILD,
        )
    if of_rdc:
        yield Problem(
            f"its device link never ran. Undefined symbols:{_listed(of_rdc, machine)}", RDC_FIX
        )
    if rest := sorted({*unresolved} - {*of_torch, *of_rdc}):
        yield Problem(
            f"it uses what none of its libraries has. Undefined symbols:{_listed(rest, machine)}",
            "add the source or library that defines them to its build",
        )
