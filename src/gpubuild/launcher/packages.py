"""Finds torch, Python and CUDA on a command's include path, with no Python of the project's."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpubuild.machine.torch import Torch

# libtorch has no version.py. The first is where its release has been since 2.9.
_VERSION_HEADERS = ("torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h")
_VERSION_PART = re.compile(rb"#define TORCH_VERSION_(?:MAJOR|MINOR|PATCH) +([0-9]+)")


@dataclass(frozen=True)
class IncludedTorch(Torch):
    """A wheel, a libtorch or conda's package, known only by its include folder."""

    include: str = ""

    @cached_property
    def include_dirs(self) -> tuple[str, ...]:
        return (self.include,)

    @property
    def library_dir(self) -> str:
        return os.path.join(os.path.dirname(self.include), "lib")


def folders_with(header: str, folders: Sequence[str]) -> tuple[str, ...]:
    return tuple(each for each in folders if os.path.isfile(os.path.join(each, header)))


def find_torch(folders: Sequence[str]) -> IncludedTorch | None:
    """The torch that the compiler reads, given the absolute `folders` that it searches."""
    include = next(iter(folders_with("torch/extension.h", folders)), None)
    if include is None:
        return None
    headers = filter(Path.is_file, (Path(include, name) for name in _VERSION_HEADERS))
    parts = [part.decode() for each in headers for part in _VERSION_PART.findall(each.read_bytes())]
    prefix = Path(include).parent
    # Under conda or in /usr the folder holds other packages too, and so is not below torch's root.
    is_own = (prefix / "version.py").exists() or (prefix / "build-version").exists()
    root = prefix if is_own else prefix / "lib"
    return IncludedTorch(root, ".".join(parts[:3]) or "0.0", None, None, None, include=include)
