"""Lets a JIT module load into a process that has an older version of it, or another variant.

Python cannot unload a library, so both stay, and they can clash wherever the process keeps
something by name. `importing.py` uses this module to deal with each case. Static variables and
bound classes can be kept apart. Torch operators and SYCL kernels cannot, so those are refused.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from gpubuild.binaries.elf import MAGIC, Damaged, Elf
from gpubuild.errors import UsageError
from gpubuild.jit.request import Request

# TORCH_LIBRARY(my_ops, m) leaves a symbol that holds TORCH_LIBRARY_static_init_my_ops.
_OPERATOR_NAMESPACE = re.compile(rb"TORCH_LIBRARY_(?:FRAGMENT_)?static_init_(\w+)")
# Text that is in a library only if it binds a C++ class.
_BINDS_CLASS = re.compile(
    rb"""
      generic_type:\ type     # from pybind11's error: generic_type: type "X" is already registered!
    | 6detail11nb_type_new    # from nanobind's symbol _ZN8nanobind6detail11nb_type_newE...
    """,
    re.VERBOSE,
)
_ELF_64_MAGIC = MAGIC + b"\x02"


def _as_elf(data: bytes) -> Elf | None:
    """Return None for a library whose sections cannot be read, such as one for macOS."""
    try:
        return Elf(data) if data.startswith(_ELF_64_MAGIC) else None
    except Damaged:
        return None


def _sycl_kernel_names(data: bytes) -> frozenset[bytes]:
    elf = _as_elf(data) if b"__sycl_register_lib" in data else None
    if elf is None:
        return frozenset()
    # SYCL names a kernel like the typeinfo name of its type, such as _ZTS5Scale. Ordinary symbols
    # of that form are in the symbol tables, so those among the constants are kernels.
    constants = elf.span(".rodata")
    return frozenset(re.findall(rb"_ZTS\w+", data[constants.start : constants.stop]))


@dataclass(frozen=True)
class Registrations:
    """What loading a library will register, by name, in tables that the whole process shares."""

    operators: frozenset[bytes]  # the namespaces of its torch operators
    sycl_kernels: frozenset[bytes]
    has_classes: bool

    @classmethod
    def of(cls, data: bytes) -> Registrations:
        """Find the registrations in a library's content, without loading it."""
        return cls(
            operators=frozenset(_OPERATOR_NAMESPACE.findall(data)),
            sycl_kernels=_sycl_kernel_names(data),
            has_classes=bool(_BINDS_CLASS.search(data)),
        )

    def check_beside(self, older: Registrations, name: str) -> None:
        """Raise `UsageError` if this version of `name` cannot be loaded after `older`."""
        if twice := self.operators & older.operators:
            raise UsageError(
                f"{name} has changed, and its operators ({min(twice).decode()}) are already"
                " defined in this process; torch would abort on seeing them again",
                "restart Python, or give them another namespace",
            )
        if twice := self.sycl_kernels & older.sycl_kernels:
            raise UsageError(
                f"{name} has changed, and SYCL would go on running the kernel that this process"
                f" already knows as {min(twice).decode()}",
                "restart Python, or rename the kernel or the function around it",
            )


def _loaded(libraries: Iterable[str]) -> Iterator[ctypes.CDLL]:
    """Those of the libraries that are in this process already."""
    for library in libraries:
        with contextlib.suppress(OSError):
            yield ctypes.CDLL(library, os.RTLD_NOLOAD)


def _any_defines(libraries: Iterable[ctypes.CDLL], symbol: bytes) -> bool:
    for library in libraries:
        with contextlib.suppress(AttributeError):
            library[symbol.decode(errors="replace")]
            return True
    return False


def with_own_statics(data: bytes, earlier: Iterable[str]) -> bytes:
    """Return the library, patched so that it uses no static variable of the `earlier` libraries.

    gcc marks inline variables, and the statics of inline functions, as unique symbols. The loader
    keeps one copy of each for the whole process. As weak symbols they stay within the library.

    A variable that also belongs to a library which this one links, such as a registry in torch's
    headers, is meant to be shared. `-fno-gnu-unique` would split that too.
    """
    rivals = list(_loaded(earlier))
    elf = _as_elf(data) if rivals else None
    if elf is None:
        return data
    linked = list(_loaded(elf.linkage().needed))
    return elf.with_unique_symbols_weakened(
        lambda symbol: _any_defines(rivals, symbol) and not _any_defines(linked, symbol)
    )


def with_own_classes(request: Request, number: int) -> Request:
    """Return the request with a macro that gives version `number` its own registry of classes.

    pybind11 and nanobind refuse to bind the same C++ type twice in one registry.
    """
    domain = f"{request.name}_{number}"
    nanobind = request.binding == "nanobind"
    macro = f"NB_DOMAIN={domain}" if nanobind else f'PYBIND11_COMPILER_TYPE="_{domain}"'
    macros = (*request.settings.macros, macro)
    return replace(request, settings=replace(request.settings, macros=macros))
