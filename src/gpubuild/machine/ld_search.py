"""Finds libraries as the dynamic loader would. `ldd` would run code from the file."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gpubuild.binaries.elf import Damaged, Elf, Linkage, mapped
from gpubuild.machine.command import ask
from gpubuild.machine.machine import Machine

_DEFAULT_DIRS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_IN_EVERY_PYTHON = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0")
_GLOBAL_LIBRARIES = "libtorch_global_deps.so"  # torch opens this one with RTLD_GLOBAL
OF_TORCH = re.compile(r"lib(c10|torch|shm|caffe2)\w*\.so")


@dataclass
class Closure:
    """The libraries that loading one file brings in."""

    found: dict[str, str] = field(default_factory=dict)  # paths by name, in the order of loading
    missing: list[str] = field(default_factory=list)
    after_torch: list[str] = field(default_factory=list)  # found only once torch is imported
    global_scope: list[str] = field(default_factory=list)  # more files whose symbols it sees


def _expanded(folders: Iterable[str], path: str) -> list[str]:
    origin = os.path.dirname(path)
    return [each.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for each in folders]


class Loader:
    """Resolves libraries and symbols by reading files, in the order of glibc's ld.so."""

    def __init__(self, machine: Machine, unpacked: Mapping[str, Path]) -> None:
        """`unpacked` holds the files of a wheel, by the paths that they will have."""
        self._machine = machine
        self._unpacked = unpacked
        self._linkages: dict[str, Linkage | None] = {}
        self._defined: dict[str, set[bytes]] = {}
        self._opened: dict[str, dict[str, str]] = {}

    def _file(self, path: str) -> Path:
        return self._unpacked.get(os.path.normpath(path), Path(path))

    def _shortened(self, path: str) -> str:
        """The path without its `..` parts, which lead elsewhere if they follow a link."""
        if "/../" not in path or os.path.normpath(path) in self._unpacked:
            return os.path.normpath(path)
        folder, name = os.path.split(path)
        return os.path.join(os.path.realpath(folder), name)

    def linkage(self, path: str) -> Linkage | None:
        if path not in self._linkages:
            self._linkages[path] = None
            if os.path.isfile(self._file(path)):
                with contextlib.suppress(OSError, Damaged), mapped(self._file(path)) as data:
                    self._linkages[path] = Elf(data).linkage()
        return self._linkages[path]

    def defined(self, path: str) -> set[bytes]:
        if path not in self._defined:
            self._defined[path] = set()
            with contextlib.suppress(OSError, Damaged), mapped(self._file(path)) as data:
                self._defined[path] = Elf(data).symbols().defined
        return self._defined[path]

    @cached_property
    def python(self) -> tuple[str, Linkage | None]:
        path = os.path.realpath(self._machine.python.executable)
        return path, self.linkage(path)

    @cached_property
    def _cached(self) -> list[tuple[str, str]]:
        """The name and path of each library in the loader's own cache."""
        environment = self._machine.environment
        ldconfig = environment.which("ldconfig", *environment.exec_path, "/sbin", "/usr/sbin")
        listing = ask([ldconfig, "-p"], environment).stdout if ldconfig else ""
        # As in: libz.so.1 (libc6,x86-64) => /lib/x86_64-linux-gnu/libz.so.1
        return re.findall(r"(?m)^\s+(\S+) \(.*\) => (.*)$", listing)

    def _opened_by_torch(self, library: str) -> dict[str, str]:
        """One of torch's libraries and all that it brings in, with their paths by name."""
        if library not in self._opened:
            self._opened[library] = {}
            torch = self._machine.torch
            if torch and (linkage := self.linkage(path := f"{torch.library_dir}/{library}")):
                # Where a wheel is not beside torch, torch looks for it and loads it by its path.
                wheels = sorted(glob.glob(f"{glob.escape(str(torch.root.parent))}/nvidia/*/lib"))
                closure = self._closure(path, linkage, {}, wheels)
                self._opened[library] = {library: path, **closure.found}
        return self._opened[library]

    def _with_torch(self) -> dict[str, str]:
        """The libraries that `import torch` loads, and those of torch's own that it may."""
        torch = self._machine.torch
        own = glob.glob(f"{glob.escape(torch.library_dir)}/lib*.so") if torch else []
        return {
            **{name: path for path in own if OF_TORCH.fullmatch(name := os.path.basename(path))},
            **self._opened_by_torch("libtorch_python.so"),
            **self._opened_by_torch(_GLOBAL_LIBRARIES),
        }

    def _first(self, paths: Iterable[str], processor: str) -> str | None:
        fitting = (p for p in paths if (it := self.linkage(p)) and it.processor == processor)
        return next(fitting, None)

    def _search(self, name: str, path: str, own: Linkage, rpath: list[str]) -> str | None:
        if "/" in name:
            return self._first(_expanded([name], path), own.processor)
        folders = [
            *([] if own.runpath else rpath),
            *self._machine.environment.folders("LD_LIBRARY_PATH"),
            *_expanded(own.runpath, path),
        ]
        paths = [os.path.join(folder, name) for folder in folders]
        paths += [cached for known, cached in self._cached if known == name]
        paths += [os.path.join(folder, name) for folder in _DEFAULT_DIRS]
        return self._first(paths, own.processor)

    def _closure(
        self, path: str, linkage: Linkage, loaded: Mapping[str, str], last: Sequence[str] = ()
    ) -> Closure:
        """A library that is `loaded` already is never searched for. `last` are more folders."""
        closure = Closure()
        executable, python = self.python
        # conda's Python has an rpath, and every library that it loads inherits it.
        inherited = _expanded(python.rpath, executable) if python else []
        queue = deque([(path, linkage, inherited, False)])
        while queue:
            user, own, inherited, in_torch = queue.popleft()
            rpath = [*_expanded(own.rpath, user), *inherited]
            for name in own.needed:
                if name in closure.found or name in closure.missing:
                    continue
                searched = self._search(name, user, own, rpath)
                if name in loaded and not searched and not in_torch:
                    closure.after_torch.append(name)
                elsewhere = (os.path.join(folder, name) for folder in last)
                found = loaded.get(name) or searched or self._first(elsewhere, own.processor)
                if found and (its := self.linkage(found)):
                    closure.found[name] = self._shortened(found)
                    queue.append((found, its, rpath, in_torch or name in loaded))
                elif not in_torch:  # torch has its own ways to find what it needs
                    closure.missing.append(name)
        return closure

    def closure(self, path: str, linkage: Linkage, with_torch: bool = False) -> Closure:
        """What loading a file brings in. torch comes first if it has to, or if `with_torch`."""
        if not (with_torch or any(map(OF_TORCH.fullmatch, linkage.needed))):
            alone = self._closure(path, linkage, {})
            if not alone.missing:
                return alone
        closure = self._closure(path, linkage, self._with_torch())
        closure.global_scope = list(self._opened_by_torch(_GLOBAL_LIBRARIES).values())
        return closure

    def lacking_versions(self, linkage: Linkage, closure: Closure) -> list[tuple[str, str]]:
        """Each symbol version that a file needs, with the path of the library that lacks it."""
        return [
            (version, path)
            for name, version in linkage.needed_versions
            if (path := closure.found.get(name))
            and (provider := self.linkage(path))
            and provider.versions
            and version not in provider.versions
        ]

    def providers(self, closure: Closure) -> list[str]:
        """The files in which the loader looks for symbols."""
        executable, python = self.python
        always: list[str | None] = []
        if python:
            names = dict.fromkeys([*_IN_EVERY_PYTHON, *python.needed])
            always = [self._search(name, executable, python, []) for name in names]
        return list(filter(None, [*always, *closure.found.values(), *closure.global_scope]))

    def unresolved(self, needed: set[bytes], closure: Closure) -> list[bytes]:
        missing = {name for name in needed if not name.startswith((b"Py", b"_Py"))}
        for path in self.providers(closure):
            if missing:
                missing -= self.defined(path)
        return sorted(missing)
