"""Finds what would keep a library from loading here, in the way of `gpubuild inspect`."""

from __future__ import annotations

import ctypes
import re
import sys
from dataclasses import dataclass

from gpubuild.backends.plan import Plan
from gpubuild.binaries.elf import MAGIC, Elf
from gpubuild.engine import Blob
from gpubuild.engine.cache.files import signature
from gpubuild.engine.cache.store import Store
from gpubuild.engine.step import fingerprint

_FORMAT = "loads 1"
# A machine that builds need not have a driver. These are its libraries, and their symbols.
_DRIVER = {"libcuda.so.1": re.compile("cu[A-Z]"), "libnvidia-ml.so.1": re.compile("nvml")}


@dataclass(frozen=True)
class LoadFaults:
    """Why a library would not load. At least one of the first three fields is not empty."""

    missing: list[str]  # libraries
    versions: list[tuple[str, str]]  # each symbol version, with the library that lacks it
    unresolved: list[str]  # symbols
    is_module: bool  # whether Python loads it, rather than a program that we know nothing of


def _demands(library: bytes) -> str:
    """A digest of all that a library asks of the loader. Most edits leave it the same."""
    if not library.startswith(MAGIC):
        return ""
    elf = Elf(library)
    linkage, symbols = elf.linkage(), sorted(map(bytes.hex, elf.symbols().needed))
    return fingerprint(
        linkage.needed, linkage.rpath, linkage.runpath, linkage.needed_versions, symbols
    )


def imports_torch(plan: Plan) -> bool:
    return plan.extension.binding == "torch" or plan.extension.script is not None


def load_faults(plan: Plan, store: Store, library: Blob) -> LoadFaults | None:
    """None if it will load, or if that cannot be told here, as for another processor."""
    if plan.extension.emit != "shared":
        return None
    demands = store.memo("demands", (library.digest,), lambda: _demands(store.read(library)))
    if not demands:
        return None
    machine = plan.context.machine
    torch = machine.torch if imports_torch(plan) else None
    search_path = machine.environment.get("LD_LIBRARY_PATH")
    place = [machine.python.executable, search_path, torch and str(torch.root)]
    key = fingerprint(_FORMAT, demands, place)
    # Reading the symbols of torch's libraries takes longer than a whole build with nothing to do.
    passed = store.load(key)
    if passed and all(str(signature(path)) == state for path, state in passed.items()):
        return None
    faults, providers = _examine(plan, Elf(store.read(library)))
    if faults is None:
        store.save(key, {path: str(signature(path)) for path in providers})
    return _less_what_is_loaded(faults, plan) if faults else None


def _examine(plan: Plan, elf: Elf) -> tuple[LoadFaults | None, list[str]]:
    """The faults, and the libraries that the answer depends on."""
    from gpubuild.machine.ld_search import Loader  # a build with nothing to do needs no search

    loader, linkage = Loader(plan.context.machine, {}), elf.linkage()
    python = loader.python[1]
    if python is None or python.processor != linkage.processor:
        return None, []
    closure = loader.closure(str(plan.extension.output), linkage, imports_torch(plan))
    missing = closure.missing + ([] if imports_torch(plan) else closure.after_torch)
    symbols, unresolved = elf.symbols(), []
    if all(name in _DRIVER for name in missing):  # or else any symbol could be the missing one's
        names = (
            name.decode(errors="replace") for name in loader.unresolved(symbols.needed, closure)
        )
        unresolved = [n for n in names if not any(_DRIVER[each].match(n) for each in missing)]
    missing = [name for name in missing if name not in _DRIVER]
    # A path from the library's own folder holds once it is installed, and that place is unknown.
    if any("ORIGIN" in folder for folder in (*linkage.rpath, *linkage.runpath)):
        missing = []
    versions = loader.lacking_versions(linkage, closure)
    has_init = any(name.startswith(b"PyInit") for name in symbols.defined)
    faults = LoadFaults(missing, versions, unresolved, has_init or plan.extension.binding != "none")
    return faults if missing or versions or unresolved else None, loader.providers(closure)


def _less_what_is_loaded(faults: LoadFaults, plan: Plan) -> LoadFaults | None:
    """Leave out the symbols that this process offers: `load` is about to load the library here."""
    if plan.context.machine.python.executable != sys.executable:
        return faults
    process = ctypes.CDLL(None)
    unresolved = [name for name in faults.unresolved if not hasattr(process, name)]
    if not (faults.missing or faults.versions or unresolved):
        return None
    return LoadFaults(faults.missing, faults.versions, unresolved, faults.is_module)
