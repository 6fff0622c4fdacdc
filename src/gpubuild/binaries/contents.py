"""What a module, object, cubin, fatbin, PTX file or wheel holds."""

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
from gpubuild.binaries.devicecode import Bundle
from gpubuild.binaries.elf import MAGIC, Damaged, Elf, Linkage, Symbols, mapped
from gpubuild.binaries.stamp import read_stamp
from gpubuild.errors import UsageError

MAX_BINARIES = 5_000
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_RATIO = 200  # real libraries shrink to between a half and a tenth
_RATIO_FREE_BYTES = 64 * 2**20
_BINARY_NAME = re.compile(r"\.(?:so(?:\.[0-9][\w.]*)?|dylib|pyd|ptx|cubin|fatbin)$")
_FOREIGN = {b"\xcf\xfa\xed\xfe": "macOS", b"\xca\xfe\xba\xbe": "macOS", b"MZ\x90\x00": "Windows"}
_ELF_KINDS = {"ET_DYN": "library", "ET_REL": "object", "ET_EXEC": "program"}


class UnknownFormat(Damaged):
    """A file of no kind that is read here."""


@dataclass(frozen=True)
class Binary:
    name: str
    path: Path
    kind: str  # library, object, program, cubin, fatbin, PTX, or a library of another system
    bundles: list[Bundle] = field(default_factory=list)
    linkage: Linkage | None = None
    symbols: Symbols | None = None
    stamp: dict[str, Any] | None = None


def read_binary(path: Path, name: str) -> Binary:
    with mapped(path) as data:
        if data[:4] == devicecode.FATBIN_MAGIC:
            return Binary(name, path, "fatbin", devicecode.read_fatbins(data, range(len(data))))
        if system := _FOREIGN.get(data[:4]):
            return Binary(name, path, f"{system} library", stamp=read_stamp(data))
        if data[:4] != MAGIC:
            if image := devicecode.read_ptx(data):
                return Binary(name, path, "PTX", [frozenset([image])])
            raise UnknownFormat("it is not a module, object, wheel, cubin, fatbin or PTX file")
        elf = Elf(data)
        if elf.processor == "cuda":
            return Binary(name, path, "cubin", [frozenset([devicecode.read_cubin(data, elf)])])
        if elf.header["e_type"] not in _ELF_KINDS:
            raise Damaged("it is an ELF file, but no library, object or program")
        bundles = devicecode.read_embedded(data, elf)
        kind = _ELF_KINDS[elf.header["e_type"]]
        return Binary(name, path, kind, bundles, elf.linkage(), elf.symbols(), read_stamp(data))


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
    """Unpacks the binaries into `folder` under numbers, so no name in the wheel becomes a path."""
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
