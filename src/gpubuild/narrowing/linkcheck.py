"""Finds symbols of torch's that a library needs and torch does not have.

A shared library links with symbols unresolved, and only fails when it is loaded.
"""

from __future__ import annotations

import re
from pathlib import Path

from gpubuild.binaries.elf import MAGIC, Elf, mapped
from gpubuild.engine.cache.files import signature
from gpubuild.engine.cache.store import Store
from gpubuild.engine.step import Blob, fingerprint
from gpubuild.errors import BuildError
from gpubuild.machine.torch import Torch
from gpubuild.narrowing.tool.trap import TRAP
from gpubuild.report.known_errors import RDC_FIX

_NAMESPACES = rb"(?:2at|3c10|4c10d|5torch|10onnx_torch|6caffe2|8pybind11|3fmt)"
OF_TORCH = re.compile(
    rb"_Z(?:T[VIS])?N[KRO]*%s|_Z[0-9]+THP|_ZNK?St.*N%s" % (_NAMESPACES, _NAMESPACES)
)
DEVICE_LINK_SYMBOL = b"__cudaRegisterLinkedBinary"


def _libraries(torch: Torch) -> list[Path]:
    folder = Path(torch.library_dir)
    found = [*folder.glob("libc10*.so"), *folder.glob("libtorch*.so")]
    return sorted(found, key=lambda path: not path.name.startswith(("libc10", "libtorch_cpu")))


def _needed(library: bytes) -> set[bytes]:
    return Elf(library).symbols().needed if library.startswith(MAGIC) else set()


def unresolved_torch_symbols(library: bytes, torch: Torch) -> list[str]:
    missing = set(filter(OF_TORCH.match, _needed(library)))
    # What one of torch's libraries needs, another defines, or torch itself would not load.
    for names_in in (Elf.dynamic_names, lambda elf: elf.symbols().defined):
        for path in _libraries(torch):
            if missing:
                with mapped(path) as data:
                    missing.difference_update(names_in(Elf(data)))
    return sorted(name.decode(errors="replace") for name in missing)


def check_link(store: Store, library: Blob, torch: Torch) -> list[str]:
    """`unresolved_torch_symbols`, remembered in the cache."""
    installed = [(str(path), signature(str(path))) for path in _libraries(torch)]
    key = fingerprint("unresolved symbols", library.digest, installed)
    missing: list[str] | None = store.load(key)
    if missing is None:
        missing = unresolved_torch_symbols(store.read(library), torch)
        store.save(key, missing)
    return missing


def trapped_symbols(store: Store, object_file: Blob) -> list[str]:
    """The functions that an object uses though narrowing emptied them. Not every compiler tells."""
    key = fingerprint("trapped symbols", object_file.digest)
    trapped: list[str] | None = store.load(key)
    if trapped is None:
        data, trap = store.read(object_file), TRAP.encode()
        needed = _needed(data) if trap in data else ()
        trapped = sorted(symbol.decode() for symbol in needed if trap in symbol)
        store.save(key, trapped)
    return trapped


def require_device_link(store: Store, library: Blob, name: str) -> None:
    """Refuse a shared library whose relocatable device code was never linked. It cannot load."""
    key = fingerprint("lacks a device link", library.digest)
    lacking: bool | None = store.load(key)
    if lacking is None:
        data = store.read(library)
        needed = _needed(data) if DEVICE_LINK_SYMBOL in data else ()
        lacking = any(symbol.startswith(DEVICE_LINK_SYMBOL) for symbol in needed)
        store.save(key, lacking)
    if lacking:
        raise BuildError(
            f"{name} would fail to load with an undefined __cudaRegisterLinkedBinary: an object or"
            " static library in it holds relocatable device code, and no device link ran",
            RDC_FIX,
        )
