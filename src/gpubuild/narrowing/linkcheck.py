"""Finds symbols of torch's that a library needs and torch does not have.

A shared library links with symbols unresolved, and only fails when it is loaded.
"""

from __future__ import annotations

import re
from pathlib import Path

from gpubuild.binaries.elf import MAGIC, Elf, mapped
from gpubuild.engine.cache.files import signature
from gpubuild.engine.cache.store import Store
from gpubuild.engine.step import Blob
from gpubuild.machine.torch import Torch
from gpubuild.narrowing.tool.trap import TRAP

_NAMESPACES = rb"(?:2at|3c10|4c10d|5torch|10onnx_torch|6caffe2|8pybind11|3fmt)"
OF_TORCH = re.compile(
    rb"""
      _Z (?:T[VIS])? N[KRO]* %s    # _ZNK2at6Tensor3dimEv, or a vtable or type: _ZTVN3c105ErrorE
    | _Z [0-9]+ THP                # _Z16THPVariable_WrapRKN2at10TensorBaseE
    | _ZNK? St .* N%s              # a standard template of theirs: _ZNSt6vectorIN2at6TensorE...
    """
    % (_NAMESPACES, _NAMESPACES),
    re.VERBOSE,
)
# An object that gcc made with -flto lists its symbols in a section of this name, and only there.
_LTO_TABLE = ".gnu.lto_.symtab"
_LTO_SYMBOL = re.compile(
    rb"""
    (?P<name> [^\0]* ) \0    # _ZN2at3fooEv
    [^\0]* \0                # its comdat group
    (?P<kind> . )
    .{13}                    # its visibility, size and slot
    """,
    re.VERBOSE | re.DOTALL,
)
_LTO_UNDEFINED = b"\x02"


def torch_libraries(torch: Torch) -> list[Path]:
    """Those that define most of what an extension needs come first."""
    folder = Path(torch.library_dir)
    found = [*folder.glob("libc10*.so"), *folder.glob("libtorch*.so")]
    return sorted(found, key=lambda path: not path.name.startswith(("libc10", "libtorch_cpu")))


def _needed(library: bytes) -> set[bytes]:
    """The symbols that a library or an object needs from elsewhere."""
    if not library.startswith(MAGIC):
        return set()
    elf = Elf(library)
    needed = elf.symbols().needed
    for name in elf.section_names():
        if name.startswith(_LTO_TABLE):
            span = elf.span(name)
            symbols = _LTO_SYMBOL.finditer(library, span.start, span.stop)
            needed.update(each["name"] for each in symbols if each["kind"] == _LTO_UNDEFINED)
    return needed


def unresolved_torch_symbols(library: bytes, torch: Torch) -> list[str]:
    missing = set(filter(OF_TORCH.match, _needed(library)))
    # What one of torch's libraries needs, another defines, or torch itself would not load.
    for names_in in (Elf.dynamic_names, lambda elf: elf.symbols().defined):
        for path in torch_libraries(torch):
            if missing:
                with mapped(path) as data:
                    missing.difference_update(names_in(Elf(data)))
    return sorted(name.decode(errors="replace") for name in missing)


def check_link(store: Store, library: Blob, torch: Torch) -> list[str]:
    """The result of `unresolved_torch_symbols`, from the cache if it is there."""
    installed = [(str(path), signature(str(path))) for path in torch_libraries(torch)]
    return store.memo(
        "unresolved symbols",
        (library.digest, installed),
        lambda: unresolved_torch_symbols(store.read(library), torch),
    )


def trapped_symbols(store: Store, object_file: Blob) -> list[str]:
    """The functions that an object uses though narrowing emptied them. Not every compiler tells."""

    def find() -> list[str]:
        data, trap = store.read(object_file), TRAP.encode()
        needed = _needed(data) if trap in data else ()
        return sorted(symbol.decode() for symbol in needed if trap in symbol)

    return store.memo("trapped symbols", (object_file.digest,), find)
