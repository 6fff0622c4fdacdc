"""The local version and the requirement by which installers tell one cell's wheel from another's.

In `+cu.13.0.torch.2.14` each number is a segment of its own. PEP 440 compares those as numbers, so
2.10 sorts above 2.9. As text, `torch210` would sort below `torch29`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from gpubuild.pyproject.publishing.matrix import CPU
from gpubuild.pyproject.shipping.archives import Member, dist_info

# Ours, or the way in which torch and most other projects write it: cu128.
_FLAVOUR = re.compile(r"(?<![a-z])(?:cpu|cu\.?([0-9]{2})\.?([0-9]))(?![0-9])")
_REQUIRES = "Requires-Dist:"


@dataclass(frozen=True)
class Label:
    """What a wheel is built for, beyond its tags."""

    cuda: str | None  # a release or "cpu"; None for a project that has neither CUDA code nor torch
    torch: str | None  # such as "2.14"; None if no binary uses torch
    stable: bool = False  # whether it serves later releases of torch too

    @property
    def local_version(self) -> str:
        flavour = self.cuda and (CPU if self.cuda == CPU else f"cu.{self.cuda}")
        torch = self.torch and f"torch.{self.torch}{'.stable' if self.stable else ''}"
        return ".".join(filter(None, (flavour, torch)))

    @property
    def torch_specifier(self) -> SpecifierSet:
        if not self.torch:
            return SpecifierSet()
        return SpecifierSet(f">={self.torch}" if self.stable else f"=={self.torch}.*")


def cuda_of(local_version: str | None) -> str | None:
    """The CUDA release or "cpu" that a local version names."""
    found = _FLAVOUR.search(local_version or "")
    return found and (f"{found[1]}.{found[2]}" if found[1] else CPU)


def _with_torch_required(headers: list[str], specifier: SpecifierSet) -> list[str]:
    """The project's own bounds on torch stay in force beside ours."""
    torch, kept = Requirement(f"torch{specifier}"), []
    for line in headers:
        own = Requirement(line.removeprefix(_REQUIRES)) if line.startswith(_REQUIRES) else None
        if own and canonicalize_name(own.name) == "torch" and not own.marker:
            torch.specifier &= own.specifier
            torch.extras |= own.extras
        else:
            kept.append(line)
    return [*kept, f"{_REQUIRES} {torch}"]


def _metadata(data: bytes, version: str, label: Label) -> bytes:
    head, _, description = data.decode().partition("\n\n")
    headers = [
        f"Version: {version}" if line.startswith("Version:") else line
        for line in head.rstrip("\n").split("\n")
    ]
    if label.torch:
        headers = _with_torch_required(headers, label.torch_specifier)
    return "\n".join([*headers, "", description]).encode()


def labelled(
    filename: str, members: Mapping[str, Member], label: Label
) -> tuple[str, dict[str, Member]]:
    """A wheel's name and members with the label. A local version of its own comes after ours."""
    _, own, *_ = parse_wheel_filename(filename)
    local = ".".join(filter(None, (label.local_version, own.local)))
    version = f"{own.public}+{local}".removesuffix("+")
    project, _, tags = filename.split("-", 2)
    old, new = dist_info(members).removesuffix(".dist-info"), f"{project}-{version}"
    own_folders = re.compile(rf"^{re.escape(old)}(?=\.(dist-info|data)/)")
    renamed = {own_folders.sub(new, path): member for path, member in members.items()}
    path = f"{new}.dist-info/METADATA"
    renamed[path] = Member(_metadata(renamed[path].data, version, label))
    return f"{new}-{tags}", renamed
