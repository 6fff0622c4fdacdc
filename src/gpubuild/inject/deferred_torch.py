"""Puts off a build script's `import torch`, which takes seconds, until the script needs more.

The script gets torch's own module object, but `torch/__init__.py` has not run in it. A few modules
that only state facts are imported as usual. Any other use runs the real import first, into the same
object, so the script cannot get another answer than it would have.

Every child of `gpubuild run` imports this at its start, so it imports next to nothing itself.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from gpubuild.machine.build_script import running_script

_UTILS, _BUILDER, _CONFIG = "torch.utils", "torch.utils.cpp_extension", "torch.__config__"
_VERSION_MODULES = ("torch.version", "torch.torch_version", "torch._vendor")
_NEEDS_NO_IMPORT = (*_VERSION_MODULES, _CONFIG, _BUILDER)
_LINKED_BY_EXTENSIONS = b"libc10."


def _is_within(name: str, packages: Sequence[str]) -> bool:
    return any(f"{name}.".startswith(f"{each}.") for each in packages)


def _version_stands_alone(torch: ModuleSpec) -> bool:
    """Whether `torch.__version__` can be had without the rest, as in every release so far."""
    path = os.path.join(os.path.dirname(torch.origin or ""), "torch_version.py")
    if not (torch.origin and os.path.isfile(path)):
        return False
    with open(path, encoding="utf-8") as file:
        statements = [line.split() for line in file if line.startswith(("from ", "import "))]
    of_torch = [words[1] for words in statements if words[1].startswith(("torch", "."))]
    return all(_is_within(name, _VERSION_MODULES) for name in of_torch)


def _needs_torchs_libraries(path: object) -> bool:
    if not (isinstance(path, str) and os.path.isfile(path)):
        return False
    with open(path, "rb") as file:
        return _LINKED_BY_EXTENSIONS in file.read()


class _Loader:
    """A loader that leaves the work to a function."""

    def __init__(self, execute: Callable[[ModuleType], None]) -> None:
        self.exec_module = execute

    def create_module(self, spec: ModuleSpec) -> None:
        return None


class _Unfinished(ModuleType):
    """`torch` or `torch.utils`, before the real import."""

    def __getattr__(self, name: str) -> Any:
        full_name = f"{self.__name__}.{name}"
        if full_name == "torch.__version__":
            return importlib.import_module("torch.torch_version").__version__
        if full_name in (*_NEEDS_NO_IMPORT, _UTILS):
            return importlib.import_module(full_name)
        return getattr(_finder.finished(self.__name__), name)

    def __setattr__(self, name: str, value: object) -> None:
        if value is sys.modules.get(f"{self.__name__}.{name}", self):
            vars(self)[name] = value  # the import system adds a submodule
        else:
            setattr(_finder.finished(self.__name__), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_finder.finished(self.__name__), name)

    def __dir__(self) -> list[str]:
        return dir(_finder.finished(self.__name__))


class _Finder:
    """An import finder for torch and its submodules."""

    def __init__(self) -> None:
        self._is_searching = self._has_deferred = False
        self._real_import: Callable[[ModuleType], None] | None = None  # until it has started

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "torch":
            return self._find_torch()
        if not (self._real_import and name.startswith("torch.")):
            return None
        if name != _CONFIG and _is_within(name, _NEEDS_NO_IMPORT):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            self.finished("torch")  # it may be one that only the real import sets up
        else:
            self._take_over(spec)
        return spec

    def _find_torch(self) -> ModuleSpec | None:
        if self._is_searching or self._has_deferred or not running_script():
            return None
        from importlib.util import find_spec

        self._is_searching = True  # the search comes back to this finder
        try:
            spec = find_spec("torch")
        finally:
            self._is_searching = False
        if spec and _version_stands_alone(spec):
            self._take_over(spec)
        return spec

    def _take_over(self, spec: ModuleSpec) -> None:
        own_loader: Any = spec.loader

        def execute(module: ModuleType) -> None:
            spec.loader = module.__loader__ = own_loader
            if spec.name == "torch":
                self._real_import, self._has_deferred = own_loader.exec_module, True
                sys.addaudithook(self._before_library)
            if spec.name in ("torch", _UTILS):
                module.__class__ = _Unfinished
            elif spec.name == _CONFIG:
                own_loader.exec_module(module)
                importlib.import_module("gpubuild.torch._parallel_info").remember_in(module)
            else:
                del sys.modules[spec.name]  # the real import may well make it
                self.finished(spec.name)

        spec.loader = _Loader(execute)  # type: ignore[assignment]

    def _before_library(self, event: str, arguments: tuple[Any, ...]) -> None:
        """A compiled extension counts on `import torch` to have loaded torch's libraries."""
        if self._real_import and event in ("import", "ctypes.dlopen"):
            path = arguments[1 if event == "import" else 0]
            if _needs_torchs_libraries(os.fspath(path) if path else None):
                self.finished("torch")

    def finished(self, name: str) -> ModuleType:
        """A module of torch's, after the real import."""
        real_import, self._real_import = self._real_import, None
        if real_import:
            torch = sys.modules["torch"]
            ModuleType.__setattr__(torch, "__class__", ModuleType)
            # torch's modules import each other in an order that has to start afresh.
            sys.modules.pop(_UTILS, None)
            vars(torch).pop("utils", None)
            try:
                real_import(torch)
            except BaseException:
                del sys.modules["torch"]
                raise
            if builder := sys.modules.get(_BUILDER):
                vars(importlib.import_module(_UTILS))["cpp_extension"] = builder
        return importlib.import_module(name)


_finder = _Finder()


def defer_torch() -> None:
    sys.meta_path.insert(0, _finder)
