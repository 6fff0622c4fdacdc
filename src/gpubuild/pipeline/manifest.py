"""The JSON file that says what a kernel file holds, or why there is none."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gpubuild.backends.plan import Compiled, Plan
from gpubuild.binaries import ptx
from gpubuild.engine import Blob
from gpubuild.engine.cache.store import Store
from gpubuild.engine.place import place
from gpubuild.errors import BuildError, UsageError

VERSION = 1


@dataclass(frozen=True)
class Manifest:
    """The contents of the file. Its fields are the JSON's keys, which docs/kernels.md lists."""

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


def _missing_entry(output: Path, name: str, arch: str, found: list[str]) -> BuildError:
    import difflib  # only a failed build needs it

    if mangled := [
        each for each in found if f"{len(name)}{name}" in each and each.startswith("_Z")
    ]:
        fix = f'declare it extern "C", or ask for it as {mangled[0]}'
    elif close := difflib.get_close_matches(name, found, 1):
        fix = f"did you mean {close[0]}?"
    else:
        fix = f"it has {', '.join(found) or 'no kernel at all'}"
    return BuildError(f"{output.name} has no entry point {name} for {arch}", fix)


def checked_manifest(
    plan: Plan,
    compiled: Sequence[Compiled],
    output: Blob,
    store: Store,
) -> Manifest:
    """Describe a kernel file that is not in its place yet, or raise if it must not go there."""
    extension = plan.extension
    passes = {arch: blob for unit in compiled for arch, blob in unit.device_code.items()}
    texts = {arch: store.read(blob).decode("latin-1") for arch, blob in sorted(passes.items())}
    if extension.entry_points and not texts:
        raise UsageError(f"{extension.output.name}: entry points can be checked in CUDA code only")
    kernels = {arch: ptx.entry_points(text) for arch, text in texts.items()}
    for arch, found in kernels.items():
        for name in extension.entry_points:
            if name not in found:
                raise _missing_entry(extension.output, name, arch, found)
    manifest = Manifest(
        extension.emit,
        available=True,
        file=extension.output.name,
        sha256=output.digest,
        entry_points=None,
        targets=plan.targets.codes,
        toolkit=plan.toolkit.title if plan.toolkit else None,
    )
    if not texts:
        return manifest
    # `__CUDA_ARCH__` can hide a kernel from one target, so list those that every target has.
    everywhere = set.intersection(*map(set, kernels.values()))
    return replace(
        manifest,
        entry_points=tuple(sorted(everywhere)),
        ptx_version=ptx.isa_version(next(iter(texts.values()))),
        max_registers=plan.max_registers,
    )
