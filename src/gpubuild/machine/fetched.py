"""The compilers that gpubuild has fetched into the user's data folder, and their records."""

from __future__ import annotations

import contextlib
import glob
import json
import re
from dataclasses import dataclass
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.errors import UsageError

FOLDER_VARIABLE = "GPUBUILD_TOOLKIT_DIR"
RECORD = "gpubuild-toolkit.json"
_FORMAT = 1
_NAME = re.compile(r"(cuda)-([0-9]+\.[0-9]+)|(gcc)-([0-9]+)")


@dataclass(frozen=True, order=True)
class Part:
    """A compiler that can be fetched. Its name, such as cuda-12.4 or gcc-12, is its folder's."""

    kind: str  # cuda or gcc
    version: tuple[int, ...]

    @classmethod
    def parse(cls, name: str) -> Part | None:
        if not (match := _NAME.fullmatch(name)):
            return None
        kind, release = filter(None, match.groups())
        return cls(kind, tuple(map(int, release.split("."))))

    def __str__(self) -> str:
        return f"{'CUDA' if self.kind == 'cuda' else self.kind} {self.release}"

    @property
    def release(self) -> str:
        return ".".join(map(str, self.version))

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.release}"


@dataclass(frozen=True)
class Fetched:
    """A part that is in its folder."""

    part: Part
    folder: Path
    program: Path  # nvcc or g++
    source: str


def toolkit_dir(environment: Environment) -> Path:
    # With no home folder, some releases of platformdirs raise and others leave the "~".
    with contextlib.suppress(RuntimeError):
        if chosen := environment.get(FOLDER_VARIABLE):
            return environment.cwd / Path(chosen).expanduser()
        import platformdirs

        if (data := platformdirs.user_data_path("gpubuild")).is_absolute():
            return data / "toolkits"
    raise UsageError(
        "there is no home folder to keep fetched compilers in",
        f"set {FOLDER_VARIABLE} to the full path of a folder",
    )


def write_record(folder: Path, program: Path, source: str) -> None:
    record = {"format": _FORMAT, "program": str(program.relative_to(folder)), "source": source}
    (folder / RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def read_record(folder: Path) -> Fetched | None:
    """What the folder holds. None if it is not ours, or if its record has another format."""
    part = Part.parse(folder.name)
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if part and record["format"] == _FORMAT:
            return Fetched(part, folder, folder / record["program"], record["source"])
    except (OSError, ValueError, LookupError, TypeError):
        pass
    return None


def fetched(environment: Environment, kind: str = "*") -> list[Fetched]:
    """The fetched compilers of one kind or of all, the newest first."""
    try:
        folders = glob.glob(f"{glob.escape(str(toolkit_dir(environment)))}/{kind}-*")
    except UsageError:
        return []
    found = filter(None, (read_record(Path(folder)) for folder in folders))
    return sorted(found, key=lambda each: each.part, reverse=True)
