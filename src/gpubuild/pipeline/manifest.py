"""The JSON file that says what a kernel file holds, or why there is none."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from gpubuild.engine.place import place

VERSION = 1


@dataclass(frozen=True)
class Manifest:
    kind: str
    available: bool
    reason: str | None = None
    fix: str | None = None
    file: str | None = None
    sha256: str | None = None
    entry_points: tuple[str, ...] | None = ()  # None where the back end cannot list them
    targets: tuple[str, ...] = ()
    ptx_version: str | None = None
    max_registers: int | None = None
    toolkit: str | None = None


def manifest_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.json")


def write_manifest(manifest: Manifest, output: Path) -> None:
    text = json.dumps({"version": VERSION, **asdict(manifest)}, indent=2)
    place(f"{text}\n".encode(), manifest_path(output), executable=False)
