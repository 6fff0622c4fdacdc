"""Loads a library beside the older versions of itself, which a process can never unload."""

from __future__ import annotations

import ctypes
import importlib.util
import re
import sys
import threading
from dataclasses import dataclass, field
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from gpubuild.engine.forks import on_fork, renew_property_locks
from gpubuild.errors import BuildError, UsageError
from gpubuild.jit.building import build, keep_library
from gpubuild.jit.clashes import Registrations, with_own_classes, with_own_statics
from gpubuild.jit.request import Request


@dataclass(frozen=True)
class _Version:
    """One build of a module that this process has loaded."""

    path: Path
    registrations: Registrations
    opened: dict[bool, Any] = field(default_factory=dict)  # by whether a module was asked for


# By module name, then by the library as first built.
_versions: dict[str, dict[Path, _Version]] = {}
# Under any name. One whose import failed counts too, as it stays in the process.
_libraries: set[str] = set()
_lock = threading.RLock()


def _renew_locks() -> None:
    global _lock
    _lock = threading.RLock()
    renew_property_locks()


on_fork(after_in_child=_renew_locks)


def _import(path: Path, alias: str) -> ModuleType:
    loader = ExtensionFileLoader(alias, str(path))
    spec = importlib.util.spec_from_file_location(alias, path, loader=loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _open(name: str, path: Path, as_module: bool) -> Any:
    defined = re.findall(rb"PyInit_(\w+)\0", path.read_bytes()) if as_module else []
    try:
        if name.encode() in defined:
            # Python and pybind11 both hand back the first module of a name.
            taken = name in sys.modules or _versions[name]
            return _import(path, f"gpubuild_{path.parent.name}.{name}" if taken else name)
        if not defined:
            return ctypes.CDLL(str(path))
    except (ImportError, OSError) as error:
        raise BuildError(f"{name} was built, and does not load: {error}") from error
    raise UsageError(
        f"the sources define the module {defined[0].decode()}, not {name}",
        "pass that name, or name the module TORCH_EXTENSION_NAME or GPUBUILD_EXTENSION_NAME",
    )


def _new_version(request: Request, path: Path) -> _Version:
    """Prepare a library so that it shares no state with the others that this process has loaded."""
    older = [version.registrations for version in _versions[request.name].values()]
    data = path.read_bytes()
    own = Registrations.of(data)
    for each in older:
        own.check_beside(each, request.name)
    if own.has_classes and any(each.has_classes for each in older):
        path = build(with_own_classes(request, len(older)))
        data = path.read_bytes()
    patched = with_own_statics(data, _libraries - {str(path)})
    if patched != data:
        path = keep_library(request, patched)
    _libraries.add(str(path))
    return _Version(path, own)


def load_request(request: Request, as_module: bool = True) -> Any:
    """The module, or the `ctypes.CDLL` where there is none or `as_module` is false."""
    name, path = request.name, build(request)
    if request.binding == "torch":
        import torch  # noqa: F401 (its libraries must be loaded first)
    with _lock:
        versions = _versions.setdefault(name, {})
        version = versions.get(path) or _new_version(request, path)
        if as_module not in version.opened:
            version.opened[as_module] = _open(name, version.path, as_module)
        versions[path] = version
        loaded, known = version.opened[as_module], sys.modules.get(name)
        # Projects import a module by name after loading it. Another's module is left alone.
        ours = known is None or any(known is each.opened.get(True) for each in versions.values())
        if ours and isinstance(loaded, ModuleType):
            sys.modules[name] = loaded
        return loaded
