"""Reads a built file of any supported kind into a `Binary`, for `gpubuild inspect`.

It recognises libraries, objects, programs, cubins, fatbins and PTX, and unpacks wheels. The formats
themselves are parsed by `elf.py`, `devicecode.py` and `stamp.py`. Nothing in a file is executed.
"""

from __future__ import annotations

import os
import re
import shutil
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpubuild.binaries import devicecode
from gpubuild.binaries.devicecode import ImageSet
from gpubuild.binaries.elf import MAGIC, Damaged, Elf, Linkage, Symbols, mapped
from gpubuild.binaries.stamp import read_stamp
from gpubuild.errors import UsageError

# Limits on what is unpacked from a wheel, so that a zip bomb cannot fill the disk.
MAX_BINARIES = 5_000
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_RATIO = 200  # real libraries shrink to between a half and a tenth
_RATIO_FREE_BYTES = 64 * 2**20  # up to this size, any ratio is allowed
# `pkg/_C.abi3.so`, `pkg.libs/libgomp.so.1.0.0` or `pkg/kernel.ptx`
_BINARY_NAME = re.compile(
    r"""
    \. (?: so (?: \. [0-9] [\w.]* )?    # a library, which may have a version
         | dylib | pyd | ptx | cubin | fatbin
       ) $
    """,
    re.VERBOSE,
)
# The first four bytes of Mach-O, universal Mach-O and PE files. Only their stamp is read.
_OTHER_SYSTEMS = {
    b"\xcf\xfa\xed\xfe": "macOS",
    b"\xca\xfe\xba\xbe": "macOS",
    b"MZ\x90\x00": "Windows",
}
_ELF_KINDS = {"ET_DYN": "library", "ET_REL": "object", "ET_EXEC": "program"}


class UnknownFormat(Damaged):
    """The file is not of any kind that this module reads."""


@dataclass(frozen=True)
class Binary:
    """What one built file holds. The fields that its kind does not have are empty."""

    name: str  # as shown to the user; for a file from a wheel, its path in the wheel
    path: Path
    kind: str  # library, object, program, cubin, fatbin, PTX, or a library of another system
    image_sets: list[ImageSet] = field(
        default_factory=list
    )  # its device code, a set for each source
    linkage: Linkage | None = None
    symbols: Symbols | None = None
    stamp: dict[str, Any] | None = None


def read_binary(path: Path, name: str) -> Binary:
    """Read the file at `path`. Raises `Damaged` if it is malformed or of an unknown kind."""
    with mapped(path) as data:
        magic = data[:4]
        if magic == devicecode.FATBIN_MAGIC:
            return Binary(name, path, "fatbin", devicecode.read_fatbins(data, range(len(data))))
        if system := _OTHER_SYSTEMS.get(magic):
            return Binary(name, path, f"{system} library", stamp=read_stamp(data))
        if magic != MAGIC:
            if image := devicecode.read_ptx(data):
                return Binary(name, path, "PTX", [frozenset([image])])
            raise UnknownFormat("it is not a module, object, wheel, cubin, fatbin or PTX file")
        elf = Elf(data)
        if elf.processor == "cuda":
            return Binary(name, path, "cubin", [frozenset([devicecode.read_cubin(data, elf)])])
        if elf.header["e_type"] not in _ELF_KINDS:
            raise Damaged("it is an ELF file, but no library, object or program")
        return Binary(
            name,
            path,
            kind=_ELF_KINDS[elf.header["e_type"]],
            image_sets=devicecode.read_embedded(data, elf),
            linkage=elf.linkage(),
            symbols=elf.symbols(),
            stamp=read_stamp(data),
        )


def _check_limits(wheel: Path, members: list[zipfile.ZipInfo]) -> None:
    # zipfile never gives more than the stated size, so these limits hold whatever the data is.
    size = sum(member.file_size for member in members)
    if len(members) > MAX_BINARIES:
        excess = f"it holds {len(members):,} binaries, and the limit is {MAX_BINARIES:,}"
    elif size > MAX_UNPACKED_BYTES:
        excess = (
            f"its binaries take {size >> 20:,} MB, and the limit is {MAX_UNPACKED_BYTES >> 20:,}"
        )
    elif size > max(_RATIO_FREE_BYTES, MAX_RATIO * os.path.getsize(wheel)):
        excess = (
            f"its binaries take {size >> 20:,} MB, over the limit of {MAX_RATIO} times its size"
        )
    else:
        return
    raise UsageError(f"{wheel} is not unpacked: {excess}", "unzip one module, and inspect that")


def read_wheel(wheel: Path, folder: Path) -> list[Binary]:
    """Unpack a wheel's binaries into `folder`, and read them.

    They are unpacked under numbers, so a name such as ../x.so cannot write outside the folder.
    """
    binaries = []
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = [each for each in archive.infolist() if _BINARY_NAME.search(each.filename)]
            _check_limits(wheel, members)
            for index, member in enumerate(members):
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise Damaged(f"{member.filename} is not compressed as wheels are")
                path = folder / str(index)
                with archive.open(member) as packed, path.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                try:
                    binaries.append(read_binary(path, member.filename))
                except UnknownFormat:  # such as a linker script
                    binaries.append(Binary(member.filename, path, "unknown"))
                except Damaged as error:
                    raise Damaged(f"{member.filename}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise Damaged(f"it is not a whole zip file ({error})") from None
    return binaries
