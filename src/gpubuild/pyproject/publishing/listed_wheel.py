"""What an index has to know about a wheel file."""

from __future__ import annotations

import hashlib
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from gpubuild.binaries.elf import mapped
from gpubuild.errors import UsageError
from gpubuild.pyproject.publishing.label import cuda_of


@dataclass(frozen=True)
class ListedWheel:
    """A wheel whose name and metadata agree."""

    path: Path
    project: str  # normalised, as in an index's URLs
    version: Version
    tags: frozenset[Tag]
    sha256: str
    metadata: bytes
    requires_python: str | None
    torch: SpecifierSet | None  # None if it does not always require torch

    @property
    def cuda(self) -> str | None:
        return cuda_of(self.version.local)


def _metadata(path: Path) -> bytes:
    with zipfile.ZipFile(path) as wheel:
        at_top = (name for name in wheel.namelist() if name.count("/") == 1)
        names = [name for name in at_top if name.endswith(".dist-info/METADATA")]
        if len(names) != 1:
            raise ValueError(f"it has {len(names)} METADATA files")
        return wheel.read(names[0])


def _torch_bounds(requirements: list[str]) -> SpecifierSet | None:
    always = (each for each in map(Requirement, requirements) if not each.marker)
    bounds = [str(each.specifier) for each in always if canonicalize_name(each.name) == "torch"]
    return SpecifierSet(",".join(bounds)) if bounds else None


def read_listed_wheel(path: Path) -> ListedWheel:
    try:
        project, version, _, tags = parse_wheel_filename(path.name)
        metadata = _metadata(path)
        fields, _ = parse_email(metadata)
        stated = canonicalize_name(fields.get("name", "")), Version(fields.get("version", ""))
        if stated != (project, version):
            raise ValueError("its metadata says {} {}, so it was renamed".format(*stated))
        torch = _torch_bounds(fields.get("requires_dist", []))
        with mapped(path) as data:
            sha256 = hashlib.sha256(data).hexdigest()
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        cause = f"{path} is no wheel that an installer would take: {error}"
        raise UsageError(cause, "move it out of that folder, or build it again") from None
    requires_python = fields.get("requires_python")
    return ListedWheel(path, project, version, tags, sha256, metadata, requires_python, torch)
