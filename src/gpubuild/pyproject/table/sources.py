"""Expands the `sources` and `exclude` globs of an extension's table into a list of source files.

When a glob matches nothing, the error tries to say why: it may name a folder, use backslashes, or
point into a git submodule that has not been checked out.
"""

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
# A line of .gitmodules: `path = third_party/cutlass`
_SUBMODULE_PATH = re.compile(
    r"""
    ^ \s* path \s* = \s*
    "? (?P<path> .+? ) "?    # the quotes are optional
    \s* $
    """,
    re.VERBOSE | re.MULTILINE,
)


def matches(root: Path, pattern: str) -> list[str]:
    """Return the files and folders that a glob matches, sorted so that every machine agrees.

    If a file has exactly that name, such as `a[1].cu`, the pattern is not taken as a glob.
    """
    if (root / pattern).exists():
        return [os.path.normpath(pattern)]
    found = glob.iglob(pattern, root_dir=root, recursive=True)
    paths = list(itertools.islice(found, _MAX_MATCHES + 1))
    if len(paths) > _MAX_MATCHES:
        raise UsageError(f"{pattern} matches over {_MAX_MATCHES} paths", "narrow the glob")
    return sorted(set(map(os.path.normpath, paths)))


def refuse_empty_submodules(root: Path, paths: Iterable[str]) -> None:
    """Raise `UsageError` if one of `paths` needs a git submodule that is not checked out.

    A clone without --recursive leaves such folders empty, and the compiler would only report a
    missing header.
    """
    gitmodules = root / ".gitmodules"
    text = gitmodules.read_text(errors="replace") if gitmodules.is_file() else ""
    used = [Path(os.path.normpath(root / path)) for path in paths]
    for name in _SUBMODULE_PATH.findall(text):
        folder = root / name
        # An include folder may also be the submodule's parent, as third_party is for <glm/glm.hpp>.
        is_needed = any(
            path.is_relative_to(folder) or (path == folder.parent and path != root) for path in used
        )
        if is_needed and _is_empty_checkout(folder):
            fix = "git submodule update --init --recursive"
            raise UsageError(f"the submodule {name} is empty", fix)


def _is_empty_checkout(folder: Path) -> bool:
    return not folder.is_dir() or set(os.listdir(folder)) <= {".git"}


def _matching_files(root: Path, pattern: str, owner: str) -> list[str]:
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
    """Return the sources of the extension named `owner`, each once, in the order of `items`.

    A file that several items match gets the flags of them all. For its other settings, the last
    item that gives one wins. Excluding a folder excludes everything below it.
    """
    excluded = {Path(path) for pattern in exclude for path in matches(root, pattern)}
    sources: dict[str, Source] = {}
    for item in items:
        table = SourceTable(path=item) if isinstance(item, str) else item
        for path in _matching_files(root, table.path, owner):
            if excluded and not excluded.isdisjoint((Path(path), *Path(path).parents)):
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
