"""Lists the GPU architectures that a binary has device code for.

`gpubuild inspect` and `gpubuild doctor` use this to tell whether a module will run on a GPU. It
reads NVIDIA's fatbins, cubins and PTX, and the offload bundles of HIP and SYCL. Only their headers
are read, so it needs no toolkit and decompresses nothing.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from gpubuild.binaries.elf import Damaged, Data, Elf

FATBIN_MAGIC = b"\x50\xed\x55\xba"
MAX_IMAGES = 1_000_000

# A fatbin is a header followed by entries. Each entry has its own header, and then one image.
_FATBIN_HEADER = struct.Struct("<4s2xHQ")  # magic, header size, size of all the entries
# kind, header size, image size, minor and major version, arch, flags
_ENTRY_HEADER = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX_KIND = 1
_PREFIX_BY_KIND = {_PTX_KIND: "compute", 2: "sm", 8: "lto"}
_SUFFIX_BY_FLAG = {1 << 20: "a", 1 << 21: "f"}

# From this ABI version on, a cubin's e_flags has the arch in its second byte and not its first.
_NEW_CUBIN_ABI = 8
_OLD_CUBIN_A_FLAG = 0x800  # marks the "a" of sm_90a

_PTX_HEAD_BYTES = 2**16
# .version 8.4
# .target sm_90a
_PTX_HEAD = re.compile(
    rb"""
    ^ [ \t]* \.version [ \t]+ (?P<major> [0-9]{1,3} ) \. (?P<minor> [0-9]{1,3} )
    .{0,2000}?    # there may be comments between the two
    \.target [ \t]+ (?: sm | compute ) _ (?P<arch> [0-9]{2,3} [af]? ) \b
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
# PTX X.Y came with CUDA (X + 4).Y, except for these versions.
_IRREGULAR_PTX = {(8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)}

_OFFLOAD_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
# hipv4-amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-
_AMD_TARGET = re.compile(
    rb"""
    amdgcn-amd-amdhsa -+
    (?P<target>
        gfx [0-9a-z-]+
        (?: : \w+ [+-] )*    # features that are turned on or off
    )
    """,
    re.VERBOSE,
)
# __CLANG_OFFLOAD_BUNDLE__sycl-spir64-unknown-unknown
_SYCL_SECTION = re.compile(r"__CLANG_OFFLOAD_BUNDLE__sycl-(?P<target>\w+).*")


@dataclass(frozen=True)
class Image:
    """Device code compiled for one architecture."""

    code: str  # such as sm_90a, compute_80, lto_80, gfx942 or spir64
    ptx_version: tuple[int, int] | None = None  # None unless the image is PTX


# The images that were compiled from one source. The driver picks the one that best fits the GPU.
ImageSet = frozenset[Image]


def cuda_for_ptx(version: tuple[int, int]) -> tuple[int, int]:
    """Return the CUDA release of the oldest driver that can compile this version of PTX."""
    major, minor = version
    return _IRREGULAR_PTX.get(version, (major + 4, minor))


def _fatbin_images(data: Data, start: int, stop: int) -> Iterator[Image]:
    """Yield the image of each entry between two offsets. Entries of other kinds are skipped."""
    while start < stop:
        if start + _ENTRY_HEADER.size > stop:
            raise Damaged("a fatbin is cut short")
        kind, header_size, size, minor, major, arch, flags = _ENTRY_HEADER.unpack_from(data, start)
        start += header_size + size
        if header_size < _ENTRY_HEADER.size or start > stop:
            raise Damaged("an entry of a fatbin has an impossible size")
        if kind in _PREFIX_BY_KIND:
            suffix = next((letter for bit, letter in _SUFFIX_BY_FLAG.items() if flags & bit), "")
            ptx_version = (major, minor) if kind == _PTX_KIND else None
            yield Image(f"{_PREFIX_BY_KIND[kind]}_{arch}{suffix}", ptx_version)


def read_fatbins(data: Data, span: range) -> list[ImageSet]:
    """Return the images of each fatbin in `span`. A linked module has a fatbin for each source."""
    image_sets = []
    image_count = 0
    start = span.start
    # The linker puts padding between fatbins, so search for the start of each.
    while (start := data.find(FATBIN_MAGIC, start, span.stop)) >= 0:
        if start + _FATBIN_HEADER.size > span.stop:
            raise Damaged("a fatbin is cut short")
        _, header_size, entries_size = _FATBIN_HEADER.unpack_from(data, start)
        stop = start + header_size + entries_size
        if header_size < _FATBIN_HEADER.size or stop > span.stop:
            raise Damaged("a fatbin is cut short")
        images = set()
        for image in _fatbin_images(data, start + header_size, stop):
            image_count += 1
            if image_count > MAX_IMAGES:
                raise Damaged(f"it holds more than {MAX_IMAGES:,} images of device code")
            images.add(image)
        if images:
            image_sets.append(frozenset(images))
        start = stop
    if span and not _starts_with(data, span, FATBIN_MAGIC):
        raise Damaged("its section of device code does not begin with a fatbin")
    return image_sets


def _starts_with(data: Data, span: range, magic: bytes) -> bool:
    return data[span.start : span.start + len(magic)] == magic


def read_ptx(data: Data) -> Image | None:
    """Return the image that PTX text describes, or None if `data` is not PTX."""
    head = data[:_PTX_HEAD_BYTES]
    is_text = b"\0" not in head[:-1]  # PTX may end in a NUL, as a C string does
    match = _PTX_HEAD.search(head) if is_text else None
    if match is None:
        return None
    return Image(f"compute_{match['arch'].decode()}", (int(match["major"]), int(match["minor"])))


def read_cubin(data: Data, elf: Elf) -> Image:
    """Return the image that a cubin is. A cubin is an ELF file with the arch in its flags."""
    flags = elf.header["e_flags"]
    if elf.header["e_ident"]["EI_ABIVERSION"] < _NEW_CUBIN_ABI:
        arch = flags & 0xFF
        suffix = "a" if flags & _OLD_CUBIN_A_FLAG else ""
    else:
        arch = (flags >> 8) & 0xFF
        # The suffix is taken from ptxas's command line, which newer cubins record in a note.
        note = elf.span(".note.nv.tkinfo")
        match = re.search(rb"-arch sm_[0-9]+([af])", data[note.start : note.stop])
        suffix = match[1].decode() if match else ""
    return Image(f"sm_{arch}{suffix}")


def read_embedded(data: Data, elf: Elf) -> list[ImageSet]:
    """Return the device code that is embedded in a host library or object.

    HIP and SYCL targets are not told apart by source, so they all form one last set.
    """
    image_sets = read_fatbins(data, elf.span(".nv_fatbin") or elf.span("__nv_relfatbin"))
    targets: set[str] = set()
    hip = elf.span(".hip_fatbin")
    if hip and _starts_with(data, hip, _OFFLOAD_BUNDLE_MAGIC):
        matches = _AMD_TARGET.finditer(data, hip.start, hip.stop)
        targets.update(match["target"].decode() for match in matches)
    for name in elf.section_names():
        if match := _SYCL_SECTION.fullmatch(name):
            targets.add(match["target"])
    if targets:
        image_sets.append(frozenset(map(Image, targets)))
    return image_sets
