"""The distributions in the target environment, and which of them were built from source."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpubuild.binaries.elf import mapped
from gpubuild.binaries.stamp import read_stamp
from gpubuild.machine.python import Python

# An installer records nothing to tell an sdist that it built from a wheel that it downloaded.
_BUILT_HERE = "gpubuild.json"


@dataclass(frozen=True)
class Installed:
    """One installation of a distribution. After a reinstall it compares as another."""

    folder: Path  # the .dist-info or .egg-info
    changed_ns: int

    @property
    def _distribution(self) -> metadata.Distribution:
        return metadata.PathDistribution(self.folder)

    def _text(self, name: str) -> str:
        return self._distribution.read_text(name) or ""

    @property
    def version(self) -> str:
        return self._distribution.version

    @property
    def requires(self) -> Iterator[Requirement]:
        for text in self._distribution.requires or ():
            with contextlib.suppress(InvalidRequirement):
                yield Requirement(text)

    @property
    def origin(self) -> tuple[str, str] | None:
        """What `origin_of` gives for the path or URL that it came from. None for an index."""
        with contextlib.suppress(ValueError, KeyError):
            recorded = json.loads(self._text("direct_url.json"))
            return origin_of(recorded["url"])[0], recorded.get("subdirectory", "")
        return None

    @property
    def was_built_here(self) -> bool:
        """Whether gpubuild installed it from source, or it looks like a local build for torch."""
        if self._text(_BUILT_HERE):
            return True
        # PyPI takes no such tag. Other indexes do, and their wheels have versions like 1.0+cu124.
        has_local_tag = "-linux_" in self._text("WHEEL") and "+" not in self.version
        return has_local_tag and self._text("INSTALLER").strip() != "conda" and self.has_extension

    @property
    def has_extension(self) -> bool:
        """Whether one of its libraries was built by gpubuild or is linked to torch."""
        for file in self._distribution.files or ():
            if file.suffix == ".so":
                with contextlib.suppress(OSError, ValueError), mapped(str(file.locate())) as data:
                    if data.find(b"\0libc10.so\0") >= 0 or read_stamp(data):
                        return True
        return False

    def mark_as_built_here(self) -> None:
        """Add a file to the installer's own records, where an uninstall removes it."""
        with contextlib.suppress(OSError), open(self.folder / "RECORD", "r+b") as record:
            (self.folder / _BUILT_HERE).write_text('{"version": 1}\n')
            ending = b"" if record.read().endswith(b"\n") else b"\n"
            record.write(ending + f"{self.folder.name}/{_BUILT_HERE},,\n".encode())


def origin_of(location: str) -> tuple[str, str]:
    """A path or URL without its scheme, password and revision, and the subdirectory in it."""
    if "://" not in location and not location.startswith("file:"):
        return os.path.realpath(location), ""
    url = urlsplit(location)
    # Every repository has a revision after its last @, but so may a folder's name.
    path = unquote(re.sub("@[^@]*$", "", url.path) if "+" in url.scheme else url.path)
    place = url.hostname + path if url.hostname else os.path.realpath(path)
    return place.rstrip("/").removesuffix(".git"), parse_qs(url.fragment).get("subdirectory", [""])[
        0
    ]


def installed_in(python: Python) -> dict[str, Installed]:
    """The distributions that `python` sees at this moment, by their canonical names."""
    found: dict[str, Installed] = {}
    for entry in python.own_path:
        for folder in sorted(Path(entry).glob("*.*-info")):
            with contextlib.suppress(OSError):
                name = canonicalize_name(folder.stem.partition("-")[0])
                found.setdefault(name, Installed(folder, folder.stat().st_ctime_ns))
    return found
