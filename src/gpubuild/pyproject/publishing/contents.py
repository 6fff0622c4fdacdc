"""The shared libraries in a wheel, and whether they are those that its cell should have built."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpubuild.binaries.elf import MAGIC, Damaged, Elf, Linkage, Symbols
from gpubuild.binaries.stamp import read_stamp
from gpubuild.errors import BuildError
from gpubuild.machine.python import Python
from gpubuild.machine.torch import Torch
from gpubuild.pyproject.shipping.archives import Member

_TORCH_LIBRARY = re.compile(r"lib(c10|torch)(_(cpu|cuda|python))?\.so")
_PYTHONS_SUFFIX = re.compile(r"\.cpython-[0-9]+\w*-[\w-]+\.so$")
_DEVICE_SECTIONS = (".nv_fatbin", "__nv_relfatbin")


@dataclass(frozen=True)
class Binary:
    """An extension module or another shared library of a wheel."""

    path: str
    linkage: Linkage
    symbols: Symbols
    stamp: Mapping[str, Any]  # empty if gpubuild did not link it, as under CMake
    has_kernels: bool

    @property
    def uses_torch(self) -> bool:
        linked = any(map(_TORCH_LIBRARY.fullmatch, self.linkage.needed))
        return linked or bool(self.stamp.get("torch"))


def binaries_of(members: Mapping[str, Member]) -> list[Binary]:
    found = []
    for path, member in members.items():
        if not (member.data.startswith(MAGIC) and re.search(r"\.so(\.[0-9]+)*$", path)):
            continue
        try:
            elf = Elf(member.data)
            has_kernels = any(map(elf.span, _DEVICE_SECTIONS))
            stamp = read_stamp(member.data) or {}
            found.append(Binary(path, elf.linkage(), elf.symbols(), stamp, has_kernels))
        except Damaged as error:
            raise BuildError(f"the wheel holds {path}, but {error}") from None
    return found


def refuse_leftovers(binaries: Sequence[Binary], python: Python, torch: Torch | None) -> None:
    """A project's package data may take in what an earlier build left in its source tree."""
    for binary in binaries:
        suffix, built_for = _PYTHONS_SUFFIX.search(binary.path), binary.stamp.get("torch")
        if suffix and suffix[0] != python.extension_suffix:
            other = "another Python"
        elif built_for and built_for != (torch and torch.version):
            other = f"torch {built_for}"
        else:
            continue
        raise BuildError(
            f"the wheel holds {binary.path}, which an earlier build made for {other}",
            "delete that file from the project's folder",
        )
