"""The device code in fatbins, cubins, PTX text and offload bundles. Only headers are read."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from gpubuild.binaries.elf import Damaged, Data, Elf

FATBIN_MAGIC = b"\x50\xed\x55\xba"
MAX_IMAGES = 1_000_000

_CONTAINER = struct.Struct("<4s2xHQ")  # magic, header size, size of the entries
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header size, size, minor, major, arch, flags
_KINDS = {1: "compute", 2: "sm", 8: "lto"}
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}
_PTX_HEAD = re.compile(
    rb"(?m)^[ \t]*\.version[ \t]+([0-9]{1,3})\.([0-9]{1,3})"
    rb"(?s:.{0,2000}?)\.target[ \t]+(?:sm|compute)_([0-9]{2,3}[af]?)\b"
)
_AMD_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_AMD_TARGET = re.compile(rb"amdgcn-amd-amdhsa-+(gfx[0-9a-z-]+(?::\w+[+-])*)")
# PTX 8.6 came with CUDA 12.7. Otherwise its minor version follows CUDA's.
_IRREGULAR_PTX = {(8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)}


@dataclass(frozen=True)
class Image:
    code: str  # as sm_90a, compute_80, lto_80, gfx942 or spir64
    ptx_version: tuple[int, int] | None = None


# The images made from one source. The driver picks one of them.
Bundle = frozenset[Image]


def cuda_for_ptx(version: tuple[int, int]) -> tuple[int, int]:
    """The oldest driver, by its CUDA release, that can compile this version of PTX."""
    return _IRREGULAR_PTX.get(version, (version[0] + 4, version[1]))


def _images(data: Data, start: int, stop: int) -> Iterator[Image]:
    while start < stop:
        if start + _ENTRY.size > stop:
            raise Damaged("a fatbin is cut short")
        kind, header, size, minor, major, arch, flags = _ENTRY.unpack_from(data, start)
        start += header + size
        if header < _ENTRY.size or start > stop:
            raise Damaged("an entry of a fatbin has an impossible size")
        if kind in _KINDS:
            suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
            yield Image(f"{_KINDS[kind]}_{arch}{suffix}", (major, minor) if kind == 1 else None)


def read_fatbins(data: Data, span: range) -> list[Bundle]:
    bundles, start, room = [], span.start, MAX_IMAGES
    # The linker pads between them.
    while (start := data.find(FATBIN_MAGIC, start, span.stop)) >= 0:
        if start + _CONTAINER.size > span.stop:
            raise Damaged("a fatbin is cut short")
        _, header, size = _CONTAINER.unpack_from(data, start)
        stop = start + header + size
        if header < _CONTAINER.size or stop > span.stop:
            raise Damaged("a fatbin is cut short")
        images = set()
        for image in _images(data, start + header, stop):
            if (room := room - 1) < 0:
                raise Damaged(f"it holds more than {MAX_IMAGES:,} images of device code")
            images.add(image)
        if images:
            bundles.append(frozenset(images))
        start = stop
    if span and data[span.start : span.start + 4] != FATBIN_MAGIC:
        raise Damaged("its section of device code does not begin with a fatbin")
    return bundles


def read_ptx(data: Data) -> Image | None:
    head = data[: 2**16]
    match = None if b"\0" in head[:-1] else _PTX_HEAD.search(head)
    return Image(f"compute_{match[3].decode()}", (int(match[1]), int(match[2]))) if match else None


def read_cubin(data: Data, elf: Elf) -> Image:
    flags = elf.header["e_flags"]
    if elf.header["e_ident"]["EI_ABIVERSION"] < 8:
        return Image(f"sm_{flags & 0xFF}{'a' if flags & 0x800 else ''}")
    # Newer cubins have the suffix in ptxas's recorded arguments.
    note = elf.span(".note.nv.tkinfo")
    suffix = re.search(rb"-arch sm_[0-9]+([af])", data[note.start : note.stop])
    return Image(f"sm_{flags >> 8 & 0xFF}{suffix[1].decode() if suffix else ''}")


def read_embedded(data: Data, elf: Elf) -> list[Bundle]:
    """The device code in a library or object for the host."""
    bundles = read_fatbins(data, elf.span(".nv_fatbin") or elf.span("__nv_relfatbin"))
    others: set[str] = set()
    span = elf.span(".hip_fatbin")
    if span and data[span.start : span.start + len(_AMD_BUNDLE)] == _AMD_BUNDLE:
        found = _AMD_TARGET.finditer(data, span.start, span.stop)
        others.update(match[1].decode() for match in found)
    for name in elf.section_names():
        if match := re.fullmatch(r"__CLANG_OFFLOAD_BUNDLE__sycl-(\w+).*", name):
            others.add(match[1])
    return [*bundles, *([frozenset(map(Image, others))] if others else [])]
