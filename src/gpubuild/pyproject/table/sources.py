"""Source globs, turned into files."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gpubuild.errors import UsageError
from gpubuild.model import Source
from gpubuild.model.limits import MAX_SOURCES
from gpubuild.pyproject.table.read import arch_text
from gpubuild.pyproject.table.schema import SourceTable

_MAX_MATCHES = 5 * MAX_SOURCES


def matches(root: Path, pattern: str) -> list[str]:
    """Files and folders, in an order that no file system changes. `a[1].cu` can be a name."""
    if (root / pattern).exists():
        return [os.path.normpath(pattern)]
    found = glob.iglob(pattern, root_dir=root, recursive=True)
    paths = list(itertools.islice(found, _MAX_MATCHES + 1))
    if len(paths) > _MAX_MATCHES:
        raise UsageError(f"{pattern} matches over {_MAX_MATCHES} paths", "narrow the glob")
    return sorted(set(map(os.path.normpath, paths)))


def refuse_empty_submodules(root: Path, paths: Iterable[str]) -> None:
    """A clone without --recursive leaves empty folders, and the compiler would blame a header."""
    listing = root / ".gitmodules"
    text = listing.read_text(errors="replace") if listing.is_file() else ""
    used = [Path(os.path.normpath(root / path)) for path in paths]
    for name in re.findall(r"(?m)^\s*path\s*=\s*\"?(.+?)\"?\s*$", text):
        folder = root / name
        needed = (p.is_relative_to(folder) or (p != root and folder.parent == p) for p in used)
        if any(needed) and not (folder.is_dir() and set(os.listdir(folder)) - {".git"}):
            fix = "git submodule update --init --recursive"
            raise UsageError(f"the submodule {name} is empty", fix)


def _files(root: Path, pattern: str, owner: str) -> list[str]:
    found = matches(root, pattern)
    if files := [path for path in found if (root / path).is_file()]:
        return files
    refuse_empty_submodules(root, [pattern])
    fix = f"paths start at {root}"
    if found:
        fix = f"it is a folder: write a glob such as {pattern.rstrip('/')}/**/*.cpp"
    elif "\\" in pattern:
        fix = "separate folders with /"
    raise UsageError(f"{owner}: the source {pattern} matches no file", fix)


def expand_sources(
    root: Path, items: Sequence[str | SourceTable], exclude: Sequence[str], owner: str
) -> tuple[Source, ...]:
    left_out = {Path(path) for pattern in exclude for path in matches(root, pattern)}
    sources: dict[str, Source] = {}
    for item in items:
        table = SourceTable(path=item) if isinstance(item, str) else item
        for path in _files(root, table.path, owner):
            if left_out and not left_out.isdisjoint((Path(path), *Path(path).parents)):
                continue
            earlier = sources.get(path) or Source(path)
            sources[path] = replace(
                earlier,
                flags=(*earlier.flags, *table.flags),
                archs=arch_text(table.archs) or earlier.archs,
                min_arch=arch_text(table.min_arch) or earlier.min_arch,
                compile_as=table.compile_as or earlier.compile_as,
            )
            if len(sources) > MAX_SOURCES:
                fix = "narrow the globs, or split it into several extensions"
                raise UsageError(f"{owner} is over the limit of {MAX_SOURCES} sources", fix)
    return tuple(sources.values())
