"""The installed torch, read from its files. Importing it would take seconds."""

from __future__ import annotations

import json
import mmap
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpubuild.machine.python import Python

_API_HEADERS = "torch/csrc/api/include"
_BUILDER = "utils/cpp_extension.py"
# The mangled name of torchCheckFail(..., const std::string&) under libstdc++'s old ABI.
_OLD_ABI_SYMBOL = re.compile(rb"torchCheckFail\w*RKSs")
_ASSIGNMENT = re.compile(
    r"""
    ^(\w+) (?: :[^=\n]+ )?       # cuda: Optional[str]
    \ *=\ * ['"]([^'"]+)['"]     #  = '13.0'
    """,
    re.VERBOSE | re.MULTILINE,
)
_PYBIND11_INTERNALS = re.compile(
    rb"""__pybind11_internals_v[0-9]+   # as in __pybind11_internals_v4_gcc_libstdcpp_cxxabi1011__
    (?P<COMPILER_TYPE>_[a-z]+) (?P<STDLIB>_lib[a-z]+) (?P<BUILD_ABI>_cxxabi[0-9]+)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Torch:
    """An installed torch. `cuda`, `hip` and `xpu` are the releases that it was built with."""

    root: Path  # holds lib/
    version: str
    cuda: str | None
    hip: str | None
    xpu: str | None
    checkout: Path | None = None  # holds the Python files, if an editable install left them there

    @property
    def release(self) -> tuple[int, int]:
        major, minor = re.findall(r"[0-9]+", self.version)[:2]
        return int(major), int(minor)

    @cached_property
    def include_dirs(self) -> tuple[str, ...]:
        """torch's include folders. The first holds ATen/, and under conda other libraries too."""
        own = self.root / "include"
        # conda-forge moves them out of PREFIX/lib/python3.X/site-packages, and may leave links.
        for prefix in self.root.parents[3:4]:
            moved, left = prefix / "include/ATen", own / "ATen"
            if moved.is_dir() and (not left.is_dir() or left.samefile(moved)):
                return str(moved.parent), str(own), str(moved.parent / _API_HEADERS)
        return str(own), str(own / _API_HEADERS)

    def has_header(self, name: str) -> bool:
        return any(os.path.exists(os.path.join(folder, name)) for folder in self.include_dirs)

    @property
    def library_dir(self) -> str:
        return str(self.root / "lib")

    @cached_property
    def builder_source(self) -> str:
        """The text of `torch.utils.cpp_extension`, which dates a nightly better than a version."""
        return _text((self.checkout or self.root) / _BUILDER)

    @property
    def default_std(self) -> int:
        """The C++ standard that torch's own builder picks."""
        return 20 if self.release >= (2, 12) else 17

    @cached_property
    def required_std(self) -> int:
        """The C++ standard below which its headers refuse to compile."""
        text = _text(Path(self.include_dirs[0], "ATen/ATen.h"))
        demanded = re.search(r"__cplusplus < 20([0-9]{2})", text)
        return int(demanded[1]) if demanded else 17

    @cached_property
    def cxx11_abi(self) -> bool:
        # The new ABI's names prove nothing: old wheels hold parts of libstdc++ that use them.
        return self._search_library("c10", _OLD_ABI_SYMBOL) is None

    @cached_property
    def pybind11_macros(self) -> tuple[str, ...]:
        """The macros without which, up to 2.8, a module does not see the types that torch binds."""
        if self.release >= (2, 9):
            return ()
        parts = self._search_library("torch_python", _PYBIND11_INTERNALS) or {}
        return tuple(f'PYBIND11_{name}="{value.decode()}"' for name, value in parts.items())

    def _search_library(self, name: str, pattern: re.Pattern[bytes]) -> dict[str, bytes] | None:
        """The named groups of the first match in one of torch's libraries."""
        library = _library(self.root, name)
        if library is None or not library.stat().st_size:
            return None
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            match = pattern.search(data)
            return match.groupdict() if match else None


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _library(root: Path, name: str) -> Path | None:
    paths = (root / f"lib/lib{name}{suffix}" for suffix in (".so", ".dylib"))
    return next((path for path in paths if path.is_file()), None)


def _installations(search_path: Sequence[str]) -> Iterator[tuple[Path, Path | None]]:
    """Where each installer's record puts torch, and its checkout if the install is editable."""
    from importlib.metadata import distributions  # slow to import, and a wheel never gets here

    for record in distributions(name="torch", path=list(search_path)):
        try:
            origin = json.loads(record.read_text("direct_url.json") or "{}")
        except ValueError:
            origin = {}
        editable = origin.get("dir_info", {}).get("editable")
        checkout = Path(unquote(urlsplit(origin["url"]).path), "torch") if editable else None
        yield Path(str(record.locate_file("torch"))), checkout


def _folders(package: Path | None, search_path: Sequence[str]) -> tuple[Path | None, Path | None]:
    """The folder of torch's libraries and, if it is another, the folder of its Python files.

    An editable install by scikit-build-core puts only what it built in site-packages. One by
    setuptools builds in the checkout, which an import hook may find in place of the search path.
    """
    is_whole = package and _library(package, "c10") and (package / "__init__.py").exists()
    if package and is_whole and not (package / "CMakeLists.txt").exists():
        return package, None
    for installed, checkout in _installations(search_path):
        if package and checkout and package.resolve() in (installed.resolve(), checkout.resolve()):
            package = None
        if package is None and checkout:
            # What an earlier build left in the checkout is stale.
            return (installed, checkout) if _library(installed, "c10") else (checkout, None)
        is_unbuilt = package and (package / _BUILDER).exists() and not _library(package, "c10")
        if is_unbuilt and _library(installed, "c10"):
            return installed, package
    return package, None


def find_torch(python: Python) -> Torch | None:
    # A Python that was named is built for with its own torch or none.
    named = python.executable != sys.executable
    package = python.find_package("torch", holding="version.py", own_only=named)
    loaded = getattr(sys.modules.get("torch"), "__file__", None)
    if loaded and not named:
        package = Path(os.path.abspath(loaded)).parent
    root, checkout = _folders(package, python.own_path if named else python.search_path)
    if root is None:
        return None
    text = _text(root / "version.py") or _text((checkout or root) / "version.py")
    values = dict(_ASSIGNMENT.findall(text))
    if "__version__" not in values:
        return None
    cuda, hip, xpu = map(values.get, ("cuda", "hip", "xpu"))
    return Torch(root, values["__version__"], cuda, hip, xpu, checkout)
