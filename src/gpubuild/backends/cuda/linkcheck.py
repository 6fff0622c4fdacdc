"""Refuses a library whose relocatable device code was never linked, as it could not be loaded."""

from __future__ import annotations

from gpubuild.binaries.elf import MAGIC, Elf
from gpubuild.engine import Blob
from gpubuild.engine.cache.store import Store
from gpubuild.errors import BuildError

DEVICE_LINK_SYMBOL = b"__cudaRegisterLinkedBinary"


def _lacks_device_link(library: bytes) -> bool:
    if DEVICE_LINK_SYMBOL not in library or not library.startswith(MAGIC):
        return False
    return any(symbol.startswith(DEVICE_LINK_SYMBOL) for symbol in Elf(library).symbols().needed)


def require_device_link(store: Store, library: Blob, name: str) -> None:
    """Any extension can be at fault, even one with no CUDA source: an archive may hold the code."""
    key = (library.digest,)
    if store.memo("lacks a device link", key, lambda: _lacks_device_link(store.read(library))):
        from gpubuild.report.known_errors import RDC_FIX

        raise BuildError(
            f"{name} would fail to load with an undefined __cudaRegisterLinkedBinary: an object or"
            " static library in it holds relocatable device code, and no device link ran",
            RDC_FIX,
        )
